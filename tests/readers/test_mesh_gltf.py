import base64
import io
import json
import struct
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gausslock.errors import InputError
from gausslock.readers.meshes import create_mesh_asset
from gausslock.types.views import Framing

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], np.float32)
COMPONENTS = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}
TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
ROTATION_90_DEGREES = [0, 0, 0.5**0.5, 0.5**0.5]


class GlbBuilder:
    """A unit square facing +z, for a test to alter and save as a GLB."""

    def __init__(self, directory):
        self.path, self.binary = directory / "scene.glb", b""
        self.json = {"asset": {"version": "2.0"}, "accessors": [], "bufferViews": []}
        self.attributes = {"POSITION": self.add_accessor(SQUARE)}
        self.material, self.node = {}, {"mesh": 0}
        indices = self.add_accessor([0, 1, 2, 0, 2, 3], "uint16")
        self.primitive = {"attributes": self.attributes, "indices": indices, "material": 0}
        self.json |= {"nodes": [self.node], "scenes": [{"nodes": [0]}]}
        self.json |= {"meshes": [{"primitives": [self.primitive]}], "materials": [self.material]}

    def add_buffer_view(self, data):
        view = {"buffer": 0, "byteOffset": len(self.binary), "byteLength": len(data)}
        self.json["bufferViews"].append(view)
        self.binary += data + bytes(-len(data) % 4)
        return len(self.json["bufferViews"]) - 1

    def add_accessor(self, values, dtype="float32", **fields):
        values = np.array(values, dtype).reshape(len(values), -1)
        shape = {"count": len(values), "type": TYPES[values.shape[1]]}
        location = {
            "bufferView": self.add_buffer_view(values.tobytes()),
            "componentType": COMPONENTS[dtype],
        }
        self.json["accessors"].append(shape | location | fields)
        return len(self.json["accessors"]) - 1

    def add_texture(self, color=(0, 0, 255), kind="PNG", **info):
        Image.new("RGB", (4, 2), color).save(file := io.BytesIO(), kind, lossless=True)
        self.json["images"] = [{"bufferView": self.add_buffer_view(file.getvalue())}]
        self.json["textures"] = [{"source": 0}]
        self.attributes["TEXCOORD_0"] = self.add_accessor(SQUARE[:, :2])
        self.material["pbrMetallicRoughness"] = {"baseColorTexture": {"index": 0, **info}}

    def write_asset(self):
        text = json.dumps({"buffers": [{"byteLength": len(self.binary)}]} | self.json).encode()
        text += b" " * (-len(text) % 4)
        body = struct.pack("<I4s", len(text), b"JSON") + text
        body += struct.pack("<I4s", len(self.binary), b"BIN\0") + self.binary
        self.path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body)
        return create_mesh_asset(self.path, name="scene", root=self.path.parent, up=None)

    def load_part(self):
        (part,) = self.write_asset().load_mesh()
        return part


@pytest.fixture
def scene(tmp_path):
    return GlbBuilder(tmp_path)


def compute_normals(part):
    a, b, c = part.vertices[part.faces].transpose(1, 0, 2)
    return np.cross(b - a, c - a).round(5).tolist()


def test_transforms_apply_from_the_leaf_up(scene):
    scene.node |= {"scale": [2, 1, 1], "rotation": ROTATION_90_DEGREES, "translation": [0, 0, 5]}
    parent = {"children": [0], "matrix": [1, 0, 0, 0, 0, 3, 0, 0, 0, 0, 1, 0, 7, 0, 0, 1]}
    scene.json |= {"nodes": [scene.node, parent, {"mesh": 0}], "scenes": [{"nodes": [1]}]}
    expected = [[7, 0, 5], [7, 6, 5], [6, 6, 5], [6, 0, 5]]
    np.testing.assert_allclose(scene.load_part().vertices, expected, atol=1e-9)


def test_mirrored_node_preserves_front_face(scene):
    scene.node["scale"] = [-1, 1, 1]
    front, _, back, _ = scene.write_asset().create_views(Framing(size=16)).rgba[:4]
    assert front.any()
    assert not back.any()


def test_instances_use_node_space_and_can_be_mirrored(scene):
    instances = {
        "TRANSLATION": scene.add_accessor([[0, 0, 0], [0, 0, 1]]),
        "SCALE": scene.add_accessor([[1, 1, 1], [-1, 1, 1]]),
    }
    scene.node["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": instances}}
    scene.node["scale"] = [1, 1, 4]
    part = scene.load_part()
    np.testing.assert_allclose(part.vertices[4:], SQUARE * (-1, 1, 1) + (0, 0, 4))
    assert compute_normals(part) == [[0, 0, 1]] * 4


def test_instances_count_toward_triangle_limit(scene):
    scene.json["accessors"].append({"count": 6_000_000, "type": "VEC3", "componentType": 5126})
    scene.node["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 2}}}
    with pytest.raises(InputError, match=r"scene\.glb.*12,000,000 triangles"):
        scene.load_part()


@pytest.mark.parametrize(("mode", "order"), [(5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])])
def test_strips_and_fans_without_indices(scene, mode, order):
    del scene.primitive["indices"]
    scene.primitive["mode"] = mode
    scene.attributes["POSITION"] = scene.add_accessor(SQUARE[order])
    assert compute_normals(scene.load_part()) == [[0, 0, 1]] * 2


def test_quantised_interleaved_and_sparse_accessors(scene):
    padded = np.pad(SQUARE * -32767, [(0, 0), (0, 1)])
    index = scene.add_accessor(padded, "int16", type="VEC3", normalized=True)
    scene.json["bufferViews"][-1]["byteStride"] = 8
    scene.json["accessors"][index]["sparse"] = {
        "count": 1,
        "indices": {"bufferView": scene.add_buffer_view(b"\2"), "componentType": 5121},
        "values": {"bufferView": scene.add_buffer_view(struct.pack("<3h", 0, 0, 32767))},
    }
    scene.attributes["POSITION"] = index
    scene.attributes["COLOR_0"] = scene.add_accessor([[255, 51, 0]] * 4, "uint8", normalized=True)
    part = scene.load_part()
    assert part.vertices.tolist() == [[0, 0, 0], [-1, 0, 0], [0, 0, 1], [0, -1, 0]]
    np.testing.assert_allclose(part.vertex_colors, [[1, 0.2, 0, 1]] * 4)


def test_texture_uses_its_uv_set_and_transform(scene):
    transform = {"scale": [2, 3], "rotation": np.pi / 2, "offset": [0.5, 0]}
    scene.add_texture(texCoord=1, extensions={"KHR_texture_transform": transform})
    scene.attributes["TEXCOORD_1"] = scene.add_accessor([[1, 0], [0, 1], [0, 0], [0, 0]])
    np.testing.assert_allclose(scene.load_part().uv[:2], [[0.5, -2], [3.5, 0]], atol=1e-9)


def test_specular_glossiness_with_a_webp_texture(scene):
    scene.add_texture((10, 200, 30), "WEBP")
    scene.json["textures"] = [{"extensions": {"EXT_texture_webp": {"source": 0}}}]
    diffuse = {"diffuseFactor": [1, 0.5, 1, 1], "diffuseTexture": {"index": 0}}
    scene.json["materials"] = [{"extensions": {"KHR_materials_pbrSpecularGlossiness": diffuse}}]
    scene.json["extensionsRequired"] = ["EXT_texture_webp", "KHR_materials_pbrSpecularGlossiness"]
    material = scene.load_part().material
    assert material.factor == (1, 0.5, 1, 1)
    assert material.texture[0, 0].tolist() == [10, 200, 30, 255]


def test_black_material_uses_emission(scene):
    scene.material["pbrMetallicRoughness"] = {"baseColorFactor": [0, 0, 0, 1]}
    scene.material["emissiveFactor"] = [0, 1, 0]
    assert scene.load_part().material.factor == (0, 1, 0, 1)


def test_draco_keeps_texture_coordinates(scene):
    import DracoPy

    scene.add_texture()
    uv = SQUARE[:, :2].astype(float) / 2
    data = DracoPy.encode(SQUARE, np.array([[0, 1, 2], [0, 2, 3]]), tex_coord=uv)
    ids = {a["num_components"]: a["unique_id"] for a in DracoPy.decode(data).attributes}
    draco = {"bufferView": scene.add_buffer_view(data)}
    draco["attributes"] = {"POSITION": ids[3], "TEXCOORD_0": ids[2]}
    scene.primitive["extensions"] = {"KHR_draco_mesh_compression": draco}
    part = scene.load_part()
    np.testing.assert_allclose(part.uv, part.vertices[:, :2] / 2, atol=0.01)


def test_default_morph_weights_and_skinning_are_applied(scene):
    scene.primitive["targets"] = [{"POSITION": scene.add_accessor([[2, 0, 0]] * 4)}]
    scene.json["meshes"][0]["weights"] = [0.5]
    scene.attributes["JOINTS_0"] = scene.add_accessor([[0, 1, 0, 0]] * 4, "uint8")
    scene.attributes["WEIGHTS_0"] = scene.add_accessor([[1, 0, 0, 0]] * 2 + [[0.5, 0.5, 0, 0]] * 2)
    bind = np.tile(np.eye(4), (2, 1, 1))
    bind[1, 3, 2] = -2
    scene.node |= {"skin": 0, "scale": [9, 9, 9]}
    scene.json["nodes"] += [{}, {"translation": [0, 0, 6]}]
    scene.json["scenes"] = [{"nodes": [0, 1, 2]}]
    scene.json["skins"] = [{"joints": [1, 2], "inverseBindMatrices": scene.add_accessor(bind)}]
    assert scene.load_part().vertices.tolist() == [[1, 0, 0], [2, 0, 0], [2, 1, 2], [1, 1, 2]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"extensionsRequired": ["EXT_unknown"]}, "EXT_unknown"),
        ({"asset": {"version": "1.0"}}, "glTF 1.0"),
        ({"nodes": [{"mesh": 0, "children": [0]}]}, "not a tree"),
        ({"nodes": [{}]}, "no triangles"),
        ({"nodes": [{"mesh": 0, "scale": [0, 0, 0]}]}, "all coincide"),
        ({"nodes": [{"mesh": 0, "scale": [1, 0, 0]}]}, "covers no pixel"),
        ({"nodes": [{"mesh": 0, "translation": [0, float("nan"), 0]}]}, "NaN"),
        ({"images": [{"uri": "wood.png"}]}, r"wood\.png.*missing"),
        ({"images": [{"uri": "https://textures.invalid/wood.png"}]}, "URLs are never opened"),
        ({"images": [{"uri": "data:image/png;base64,AAAA"}]}, "not an image"),
        ({"buffers": [{"uri": "data:;base64," + base64.b64encode(b"few").decode()}]}, "truncated"),
    ],
)
def test_unusable_scenes_name_the_file_and_the_cause(scene, change, cause):
    scene.add_texture()
    scene.json |= change
    with pytest.raises(InputError, match=rf"scene\.glb: .*{cause}"):
        scene.write_asset().create_views(Framing(size=16))


def test_index_may_be_written_as_float(scene):
    scene.node["mesh"] = 0.0
    assert len(scene.load_part().faces) == 2


def test_out_of_range_index_is_refused(scene):
    scene.primitive["indices"] = scene.add_accessor([0, 1, 4], "uint16")
    with pytest.raises(InputError, match="not among the 4"):
        scene.load_part()


def test_external_files_are_hashed_by_content(scene, tmp_path):
    def compute_identity(uri, name, color):
        Image.new("RGB", (2, 2), color).save(tmp_path / name)
        scene.json["images"] = [{"uri": uri}, {"uri": "unused-normal-map.png"}]
        return scene.write_asset().identity

    scene.add_texture()
    first = compute_identity("a.png", "a.png", "red")
    assert compute_identity("b%20%C3%A9.png", "b é.png", "red") == first
    assert compute_identity("a.png", "a.png", "blue") != first


def iterate_fields(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iterate_fields(value[key])


@given(data=st.data())
def test_scene_with_any_corrupted_field_renders_or_is_refused(tmp_path_factory, data):
    for value in (None, -1, 7, 2**40, 0.5, "x", [], {}):
        scene = GlbBuilder(tmp_path_factory.getbasetemp())
        scene.add_texture()
        locations = list(iterate_fields(scene.json))
        container, key = locations[data.draw(st.integers(0, len(locations) - 1))]
        container[key] = value
        try:
            is_valid = scene.write_asset().create_views(Framing(size=8)).rgba.any()
        except InputError as error:
            is_valid = "scene.glb" in str(error)
        assert is_valid


def test_hidden_node_hides_its_descendants(scene):
    hidden = {"children": [2], "extensions": {"KHR_node_visibility": {"visible": False}}}
    child = {"mesh": 0, "translation": [5, 0, 0]}
    child["extensions"] = {"KHR_node_visibility": {"visible": True}}
    scene.json |= {"nodes": [scene.node, hidden | {"mesh": 0}, child]}
    scene.json |= {"scenes": [{"nodes": [0, 1]}], "extensionsRequired": ["KHR_node_visibility"]}
    np.testing.assert_array_equal(scene.load_part().vertices, SQUARE)


@pytest.mark.parametrize(
    ("pbr", "transmission", "expected_alpha"),
    [
        ({"metallicFactor": 0}, 1, 0.125),
        ({"metallicFactor": 0}, 0.5, 0.5625),
        ({"metallicFactor": 0, "baseColorFactor": [0, 0, 0, 1]}, 1, 1),
        ({"metallicFactor": 0, "baseColorFactor": [1, 1, 1, 0]}, 1, 0.125),
        ({}, 1, 1),
    ],
    ids=["clear", "half", "black", "ignored-alpha", "metal"],
)
def test_transmission_becomes_alpha(scene, pbr, transmission, expected_alpha):
    scene.material["pbrMetallicRoughness"] = pbr
    glass = {"transmissionFactor": transmission}
    scene.material["extensions"] = {"KHR_materials_transmission": glass}
    material = scene.load_part().material
    assert (material.alpha_mode, material.factor[3]) == ("blend", pytest.approx(expected_alpha))


def test_transmission_texture_changes_content_hash_but_not_identity(scene, tmp_path):
    scene.add_texture()
    scene.json["images"] = [{"uri": "glass.png"}]
    glass = {"transmissionFactor": 1, "transmissionTexture": {"index": 0}}
    scene.material["extensions"] = {"KHR_materials_transmission": glass}
    scene.material["pbrMetallicRoughness"] = {"metallicFactor": 0}
    Image.new("RGB", (2, 1)).save(tmp_path / "glass.png")
    opaque = scene.write_asset()
    Image.fromarray(np.uint8([[[255, 0, 0], [0, 255, 255]]])).save(tmp_path / "glass.png")
    part, clear = scene.load_part(), scene.write_asset()
    assert part.material.texture[0, :, 3].tolist() == [32, 255]
    np.testing.assert_array_equal(part.uv, SQUARE[:, :2])
    assert opaque.identity == clear.identity
    assert opaque.content_hash != clear.content_hash


@pytest.mark.parametrize("name", ["EXT_meshopt_compression", "KHR_meshopt_compression"])
def test_meshopt_buffer_view_is_decoded_within_the_size_limit(scene, name):
    import meshopt

    compressed = scene.add_buffer_view(meshopt.encode_gltf_buffer(SQUARE, "ATTRIBUTES"))
    fields = scene.json["bufferViews"][compressed] | {"mode": "ATTRIBUTES", "byteStride": 12}
    fields["count"] = 4
    scene.json["bufferViews"][0] = {"buffer": 1, "byteLength": 48, "extensions": {name: fields}}
    scene.json["extensionsRequired"] = [name]
    np.testing.assert_array_equal(scene.load_part().vertices, SQUARE)
    fields["count"] = 10**9
    with pytest.raises(InputError, match="expands to over the limit"):
        scene.load_part()


def test_ktx2_without_its_extra_names_the_install_command(scene, monkeypatch):
    monkeypatch.setitem(sys.modules, "opengl_basisu", None)
    scene.add_texture()
    scene.json["images"] = [{"bufferView": scene.add_buffer_view(b"\xabKTX 20\xbb\r\n\x1a\n")}]
    with pytest.raises(InputError, match=r"pip install 'gausslock\[ktx2\]'"):
        scene.load_part()
