"""glTF and GLB scenes, flattened into parts."""

import json
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Integer

from gausslock.errors import InputError
from gausslock.readers.meshes.colors import TextureCache
from gausslock.readers.meshes.gltf_file import Gltf, Json, get_extension, normalize_integers
from gausslock.readers.meshes.gltf_material import (
    get_base_color,
    get_image_index,
    get_transmission,
    get_uv_mapping,
    load_material,
)
from gausslock.readers.meshes.gltf_scene import (
    compute_instance_matrices,
    compute_joint_matrices,
    compute_node_transforms,
    count_instances,
    list_visible_nodes,
)
from gausslock.readers.meshes.limits import check_triangle_count
from gausslock.readers.meshes.polygons import check_indices, triangulate_fan
from gausslock.readers.meshes.source import Fingerprint, MeshSource, hash_bytes
from gausslock.types.mesh import Material, Mesh, Part

TRIANGLES, STRIP, FAN = 4, 5, 6

Attributes = dict[str, np.ndarray]


def compute_fingerprint(source: MeshSource) -> Fingerprint:
    """The JSON with each file that is read named by its hash, and the binary chunk."""
    gltf = Gltf(source, source.read_bytes())
    materials = gltf.json.get("materials", [])
    transmissions = filter(None, map(get_transmission, materials))
    glass_images = _list_images(gltf, [t for glass in transmissions for t in glass.textures])
    content: list[object] = [
        hash_bytes(gltf.read_resource(image["uri"])) for image in glass_images if "uri" in image
    ]
    images = _list_images(gltf, [get_base_color(material).texture for material in materials])
    for item in [*gltf.json.get("buffers", []), *images]:
        if "uri" in item:
            item["uri"] = hash_bytes(gltf.read_resource(item["uri"]))
    text = json.dumps(gltf.json, sort_keys=True)
    return Fingerprint([hash_bytes(text.encode()), hash_bytes(gltf.binary)], content)


def _list_images(gltf: Gltf, textures: list[Json | None]) -> list[Json]:
    indices = {get_image_index(gltf, texture) for texture in textures if texture is not None}
    return [gltf.json["images"][index] for index in sorted(indices)]


def read_mesh(source: MeshSource) -> Mesh:
    return flatten_scene(Gltf(source, source.read_bytes()))


def flatten_scene(gltf: Gltf) -> Mesh:
    node_to_world = compute_node_transforms(gltf)
    visible = list_visible_nodes(gltf, node_to_world)
    nodes = {index: node for index in visible if "mesh" in (node := gltf.json["nodes"][index])}
    triangle_count = 0
    for node in nodes.values():
        triangles_per_instance = sum(
            _count_triangles(gltf, primitive) for primitive in _list_triangle_primitives(gltf, node)
        )
        triangle_count += triangles_per_instance * count_instances(gltf, node)
    check_triangle_count(triangle_count)

    textures, mesh = TextureCache(), []
    for index, node in nodes.items():
        for primitive in _list_triangle_primitives(gltf, node):
            attributes, faces = _read_geometry(gltf, node, primitive)
            part = _build_part(gltf, primitive, attributes, faces, textures)
            if "skin" in node and "JOINTS_0" in attributes:
                # glTF ignores the node transform of a skinned mesh: only the joints apply.
                joints = compute_joint_matrices(
                    gltf, gltf.json["skins"][node["skin"]], node_to_world
                )
                mesh.append(replace(part, vertices=_apply_skinning(attributes, joints)))
            else:
                mesh.append(
                    _instantiate_part(
                        part, node_to_world[index] @ compute_instance_matrices(gltf, node)
                    )
                )
    return mesh


def _list_triangle_primitives(gltf: Gltf, node: Json) -> Iterator[Json]:
    """A node's primitives, without points and lines."""
    for primitive in gltf.json["meshes"][node["mesh"]]["primitives"]:
        if "POSITION" in primitive["attributes"] and _count_triangles(gltf, primitive) > 0:
            yield primitive


def _count_triangles(gltf: Gltf, primitive: Json) -> int:
    corners = gltf.get_element_count(primitive.get("indices", primitive["attributes"]["POSITION"]))
    counts = {TRIANGLES: corners // 3, STRIP: corners - 2, FAN: corners - 2}
    return counts.get(primitive.get("mode", TRIANGLES), 0)


def _read_geometry(
    gltf: Gltf, node: Json, primitive: Json
) -> tuple[Attributes, Integer[np.ndarray, "face 3"]]:
    accessors = {
        name: index
        for name, index in primitive["attributes"].items()
        if name.startswith(("POSITION", "TEXCOORD", "COLOR_0", "JOINTS", "WEIGHTS"))
    }
    if draco := get_extension(primitive, "KHR_draco_mesh_compression"):
        attributes, faces = _decode_draco(gltf, draco, accessors)
        if len(faces) > _count_triangles(gltf, primitive):
            raise InputError("its Draco data holds more triangles than it declares.")
    else:
        attributes = {name: gltf.read_array(index) for name, index in accessors.items()}
        indexed = "indices" in primitive
        count = len(attributes["POSITION"])
        corners = gltf.read_array(primitive["indices"])[:, 0] if indexed else np.arange(count)
        faces = _assemble_faces(corners.astype(np.int64), primitive.get("mode", TRIANGLES))

    weights = node.get("weights", gltf.json["meshes"][node["mesh"]].get("weights", []))
    for weight, target in zip(weights, primitive.get("targets", []), strict=False):
        if weight and "POSITION" in target:
            displacement = float(weight) * gltf.read_array(target["POSITION"])
            attributes["POSITION"] = attributes["POSITION"] + displacement

    # Primitives often share one long array of vertices, which each copy would repeat.
    check_indices(faces, min(map(len, attributes.values())))
    used_indices, compact_faces = np.unique(faces, return_inverse=True)
    return {
        name: values[used_indices] for name, values in attributes.items()
    }, compact_faces.reshape(-1, 3)


def _decode_draco(
    gltf: Gltf, draco: Json, accessors: dict[str, int]
) -> tuple[Attributes, Integer[np.ndarray, "face 3"]]:
    import DracoPy

    decoded = DracoPy.decode(bytes(gltf.read_buffer_view(draco["bufferView"])))
    attributes = {}
    for name, index in accessors.items():
        if name in draco["attributes"]:
            values = decoded.get_attribute_by_unique_id(draco["attributes"][name])["data"]
            attributes[name] = gltf.dequantize(values, index)
        else:
            attributes[name] = gltf.read_array(index)
    return attributes, np.asarray(decoded.faces, np.int64)


def _assemble_faces(
    corners: Integer[np.ndarray, " corner"], mode: int
) -> Integer[np.ndarray, "face 3"]:
    if mode == TRIANGLES:
        return corners[: len(corners) // 3 * 3].reshape(-1, 3)
    if mode == FAN:
        return corners[triangulate_fan(len(corners))]
    first = np.arange(len(corners) - 2)
    # The winding order alternates along a strip.
    return corners[np.stack([first, first + 1 + first % 2, first + 2 - first % 2], -1)]


def _build_part(
    gltf: Gltf, primitive: Json, attributes: Attributes, faces: np.ndarray, textures: TextureCache
) -> Part:
    # A primitive without a material is rendered double-sided.
    material, uv, colors = Material(), None, None
    if "material" in primitive:
        material_json = gltf.json["materials"][primitive["material"]]
        material, base = load_material(gltf, material_json, textures), get_uv_mapping(material_json)
        if base.texture is not None:
            # Viewers read coordinates that are missing as zeros.
            missing = np.zeros((len(attributes["POSITION"]), 2))
            uv = base.transform_uv(attributes.get(base.uv_attribute, missing))
    if "COLOR_0" in attributes:
        stored_colors = normalize_integers(attributes["COLOR_0"])
        colors = np.ones((len(stored_colors), 4), np.float32)
        colors[:, : stored_colors.shape[1]] = stored_colors
    vertices = attributes["POSITION"].astype(np.float64)
    return Part(vertices=vertices, faces=faces, material=material, uv=uv, vertex_colors=colors)


def _apply_skinning(
    attributes: Attributes, joints: Float[np.ndarray, "joint 4 4"]
) -> Float[np.ndarray, "vertex 3"]:
    points = np.insert(attributes["POSITION"].astype(np.float64), 3, 1, axis=1)
    skinned = np.zeros_like(points)
    for name in (name for name in attributes if name.startswith("JOINTS")):
        weights = attributes[name.replace("JOINTS", "WEIGHTS")]
        for joint, weight in zip(attributes[name].T, weights.T, strict=True):
            skinned += np.einsum("v,vij,vj->vi", weight, joints[joint.astype(np.int64)], points)
    # The last column is the sum of the weights, which quantization makes differ from 1.
    return np.divide(skinned[:, :3], skinned[:, 3:], out=points[:, :3], where=skinned[:, 3:] > 0)


def _instantiate_part(part: Part, to_world: Float[np.ndarray, "instance 4 4"]) -> Part:
    """One part that holds a copy of `part` for each matrix."""
    linear, count = to_world[:, :3, :3], len(to_world)
    vertices = part.vertices @ linear.transpose(0, 2, 1) + to_world[:, None, :3, 3]
    # A negative determinant reverses the winding order.
    faces = np.where(np.linalg.det(linear)[:, None, None] < 0, part.faces[:, ::-1], part.faces)
    faces = faces + len(part.vertices) * np.arange(count)[:, None, None]
    uv, colors = (v if v is None else np.tile(v, (count, 1)) for v in (part.uv, part.vertex_colors))
    return replace(
        part,
        vertices=vertices.reshape(-1, 3),
        faces=faces.reshape(-1, 3),
        uv=uv,
        vertex_colors=colors,
    )
