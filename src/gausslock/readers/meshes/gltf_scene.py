"""The node, instance and joint transforms of a glTF scene."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from gausslock.errors import InputError
from gausslock.readers.meshes.gltf_file import Gltf, Json, get_extension

INSTANCING = "EXT_mesh_gpu_instancing"


def compute_node_transforms(gltf: Gltf) -> dict[int, Float[np.ndarray, "4 4"]]:
    """The local-to-world matrix of each node of the default scene."""
    nodes = gltf.json.get("nodes", [])
    if scenes := gltf.json.get("scenes"):
        roots = scenes[gltf.json.get("scene", 0)].get("nodes", [])
    else:
        children = {child for node in nodes for child in node.get("children", [])}
        roots = [index for index in range(len(nodes)) if index not in children]
    node_to_world: dict[int, np.ndarray] = {}
    pending = [(root, np.eye(4)) for root in reversed(roots)]
    while pending:
        index, parent_to_world = pending.pop()
        if index in node_to_world:
            raise InputError(f"its scene is not a tree: node {index} is reached twice.")
        node_to_world[index] = parent_to_world @ _get_local_matrix(nodes[index])
        pending += [
            (child, node_to_world[index]) for child in reversed(nodes[index].get("children", []))
        ]
    return node_to_world


def list_visible_nodes(gltf: Gltf, scene_nodes: Iterable[int]) -> list[int]:
    """Those of `scene_nodes`, given parents first, that `KHR_node_visibility` does not hide."""
    visible, hidden = [], set()
    for index in scene_nodes:
        node = gltf.json["nodes"][index]
        if index in hidden or not get_extension(node, "KHR_node_visibility").get("visible", True):
            hidden.update(node.get("children", []))
        else:
            visible.append(index)
    return visible


def count_instances(gltf: Gltf, node: Json) -> int:
    return max(map(gltf.get_element_count, _get_instance_accessors(node).values()), default=1)


def compute_instance_matrices(gltf: Gltf, node: Json) -> Float[np.ndarray, "instance 4 4"]:
    """Within the node. One identity matrix if it is not instanced."""
    arrays = {name: gltf.read_array(index) for name, index in _get_instance_accessors(node).items()}
    return _compose_transform(**arrays).reshape(-1, 4, 4)


def compute_joint_matrices(
    gltf: Gltf, skin: Json, node_to_world: dict[int, np.ndarray]
) -> Float[np.ndarray, "joint 4 4"]:
    """From the mesh's bind pose to the world, with the skeleton as the scene poses it."""
    joints = np.stack([node_to_world[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" not in skin:
        return joints
    columns = gltf.read_array(skin["inverseBindMatrices"])[: len(joints)]
    return joints @ columns.reshape(-1, 4, 4).transpose(0, 2, 1)


def _get_instance_accessors(node: Json) -> dict[str, int]:
    attributes = get_extension(node, INSTANCING).get("attributes", {})
    names = ("TRANSLATION", "ROTATION", "SCALE")
    return {name.lower(): attributes[name] for name in names if name in attributes}


def _get_local_matrix(node: Json) -> Float[np.ndarray, "4 4"]:
    if "matrix" in node:
        return np.array(node["matrix"], np.float64).reshape(4, 4).T
    return _compose_transform(
        **{k: node[k] for k in ("translation", "rotation", "scale") if k in node}
    )


def _compose_transform(
    translation: ArrayLike = (0, 0, 0),
    rotation: ArrayLike = (0, 0, 0, 1),
    scale: ArrayLike = (1, 1, 1),
) -> Float[np.ndarray, "*instance 4 4"]:
    """Scale, then rotate by a quaternion (x, y, z, w), then translate."""
    offset, quaternion, scaling = (np.asarray(v, float) for v in (translation, rotation, scale))
    quaternion = quaternion / np.linalg.norm(quaternion, axis=-1, keepdims=True).clip(1e-12)
    cross = np.cross(np.eye(3), quaternion[..., None, :3])
    rotation_matrix = np.eye(3) + 2 * (quaternion[..., 3, None, None] * cross + cross @ cross)
    linear = rotation_matrix * scaling[..., None, :]
    matrix = np.zeros((*np.broadcast_shapes(linear.shape[:-2], offset.shape[:-1]), 4, 4))
    matrix[..., :3, :3], matrix[..., :3, 3], matrix[..., 3, 3] = linear, offset, 1
    return matrix
