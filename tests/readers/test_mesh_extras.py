"""The formats that are read through Assimp and OpenUSD."""

import importlib.util
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

from gausslock.data.listing import list_assets
from gausslock.errors import InputError
from gausslock.readers.meshes import assimp, create_mesh_asset

needs_assimp = pytest.mark.skipif(not assimp.find_assimp(), reason="needs the assimp extra")
needs_usd = pytest.mark.skipif(
    not importlib.util.find_spec("pxr"), reason="needs the usd extra, and so Python 3.14"
)

TRIANGLE = [[0, 0, 0], [1, 0, 0], [0, 2, 0]]
TRIANGLE_FROM_Z_UP = [[0, 0, 0], [1, 0, 0], [0, 0, -2]]
TOP_LEFT_UV = [[0, 1], [1, 1], [0, 0]]
FBX = """; FBX 7.4.0 project file
FBXHeaderExtension: {
  FBXVersion: 7400
}
Objects: {
  Geometry: 1, "Geometry::g", "Mesh" {
    Vertices: *9 { a: 0,0,0,1,0,0,0,2,0 }
    PolygonVertexIndex: *3 { a: 0,1,-3 }
    LayerElementUV: 0 {
      MappingInformationType: "ByPolygonVertex"
      ReferenceInformationType: "Direct"
      UV: *6 { a: 0,0,1,0,0,1 }
    }
    LayerElementMaterial: 0 {
      MappingInformationType: "AllSame"
      ReferenceInformationType: "IndexToDirect"
      Materials: *1 { a: 0 }
    }
    Layer: 0 {
      LayerElement: {
        Type: "LayerElementUV"
        TypedIndex: 0
      }
      LayerElement: {
        Type: "LayerElementMaterial"
        TypedIndex: 0
      }
    }
  }
  Model: 2, "Model::m", "Mesh" {
    Version: 232
  }
  Material: 3, "Material::m", "" {
    ShadingModel: "phong"
    Properties70: {
      P: "DiffuseColor", "Color", "", "A",0.5,0,0
    }
  }
  Texture: 4, "Texture::t", "" {
    RelativeFilename: "C:\\maps\\skin.png"
  }
}
Connections: {
  C: "OO",2,0
  C: "OO",1,2
  C: "OO",3,2
  C: "OP",4,3,"DiffuseColor"
}
"""
DAE = """<?xml version="1.0"?>
<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><up_axis>Z_UP</up_axis></asset>
<library_geometries><geometry id="g"><mesh>
<source id="p"><float_array id="a" count="9">0 0 0 1 0 0 0 2 0</float_array><technique_common>
<accessor source="#a" count="3" stride="3"><param name="X" type="float"/>
<param name="Y" type="float"/><param name="Z" type="float"/></accessor></technique_common></source>
<vertices id="v"><input semantic="POSITION" source="#p"/></vertices>
<triangles count="1"><input semantic="VERTEX" source="#v" offset="0"/><p>0 1 2</p></triangles>
</mesh></geometry></library_geometries>
<library_visual_scenes><visual_scene id="s"><node id="n"><instance_geometry url="#g"/></node>
</visual_scene></library_visual_scenes><scene><instance_visual_scene url="#s"/></scene></COLLADA>
"""
OFF = "COFF\n3 1 0\n0 0 0 1 0 0 1\n1 0 0 1 0 0 1\n0 2 0 1 0 0 1\n3 0 1 2\n"
USD_GEOMETRY = """
    point3f[] points = [(0, 0, 0), (1, 0, 0), (0, 2, 0)]
    int[] faceVertexCounts = [3, 3]
    int[] faceVertexIndices = [0, 1, 2, 2, 1, 0]
    color3f[] primvars:displayColor = [(0, 1, 0)]
"""
USD = """#usda 1.0
def Mesh "Mesh" {
    GEOMETRY
    texCoord2f[] primvars:map = [(0, 0), (1, 0), (0, 1)] (interpolation = "faceVarying")
    int[] primvars:map:indices = [2, 1, 0, 2, 1, 0]
    def GeomSubset "Back" (prepend apiSchemas = ["MaterialBindingAPI"]) {
        uniform token familyName = "materialBind"
        int[] indices = [1]
        rel material:binding = </Mesh/Material>
    }
    def Material "Material" {
        token outputs:surface.connect = </Mesh/Material/Surface.outputs:surface>
        def Shader "Surface" {
            uniform token info:id = "UsdPreviewSurface"
            color3f inputs:diffuseColor.connect = </Mesh/Material/Texture.outputs:rgb>
            float inputs:opacity = 0.5
            token outputs:surface
        }
        def Shader "Texture" {
            uniform token info:id = "UsdUVTexture"
            asset inputs:file = @maps/skin.png@
            float2 inputs:st.connect = </Mesh/Material/Reader.outputs:result>
            token inputs:wrapS = "mirror"
            float3 outputs:rgb
        }
        def Shader "Reader" {
            uniform token info:id = "UsdPrimvarReader_float2"
            string inputs:varname = "map"
            float2 outputs:result
        }
    }
}
""".replace("GEOMETRY", USD_GEOMETRY)


def write_asset(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return create_mesh_asset(path, name="object", root=path.parent, up=None)


def write_texture(directory, color):
    (directory / "maps").mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (2, 2), color).save(directory / "maps/skin.png")


@needs_assimp
def test_fbx_texture_is_found_hashed_and_required(tmp_path):
    with pytest.raises(InputError, match=r"skin\.png', which is missing"):
        write_asset(tmp_path / "a.fbx", FBX)
    write_texture(tmp_path, "blue")
    asset = write_asset(tmp_path / "a.fbx", FBX)
    (part,) = asset.load_mesh()
    assert (part.vertices.tolist(), part.uv.tolist()) == (TRIANGLE, TOP_LEFT_UV)
    assert part.material.texture[0, 0].tolist() == [0, 0, 255, 255]
    assert part.material.factor == pytest.approx((1, 1, 1, 1))
    write_texture(tmp_path, "red")
    assert write_asset(tmp_path / "a.fbx", FBX).identity != asset.identity


@needs_assimp
def test_fbx_color_is_srgb(tmp_path):
    (part,) = write_asset(tmp_path / "a.FBX", FBX.replace('C: "OP"', "; ")).load_mesh()
    assert part.material.factor == pytest.approx((0.214, 0, 0, 1), abs=1e-3)


@needs_assimp
def test_collada_up_axis_is_applied(tmp_path):
    (part,) = write_asset(tmp_path / "a.dae", DAE).load_mesh()
    np.testing.assert_allclose(part.vertices, TRIANGLE_FROM_Z_UP, atol=1e-6)


@needs_assimp
def test_scene_without_geometry_is_refused(tmp_path):
    with pytest.raises(InputError, match="no triangles"):
        write_asset(
            tmp_path / "a.dae", DAE.replace('<instance_geometry url="#g"/>', "")
        ).load_mesh()


@needs_assimp
def test_off_vertex_colors_replace_the_default_material(tmp_path):
    (part,) = write_asset(tmp_path / "a.off", OFF).load_mesh()
    np.testing.assert_allclose(part.vertex_colors * part.material.factor, [[1, 0, 0, 1]] * 3, 1e-6)


@needs_assimp
@pytest.mark.parametrize(("name", "text"), [("a.fbx", FBX), ("a.dae", DAE), ("a.off", OFF)])
def test_truncated_file_is_refused(tmp_path, name, text):
    with pytest.raises(InputError, match=f"{name}: Assimp cannot read it"):
        write_asset(tmp_path / name, text[: len(text) // 2]).load_mesh()


@needs_usd
@pytest.mark.parametrize("container", ["usda", "usdz", "zip"])
def test_usd_subsets_get_their_materials(tmp_path, container):
    write_texture(tmp_path, "blue")
    asset = write_asset(tmp_path / "a.usda", USD)
    if container != "usda":
        with zipfile.ZipFile(path := tmp_path / f"a.{container}", "w") as archive:
            for name in ("a.usda", "maps/skin.png"):
                archive.write(tmp_path / name, name)
        write_texture(tmp_path, "red")
        asset = create_mesh_asset(path, name="object", root=tmp_path, up=None)
    front, back = asset.load_mesh()
    assert front.vertices.tolist() == TRIANGLE
    assert front.vertex_colors.tolist() == [[0, 1, 0, 1]] * 3
    assert (back.vertices.tolist(), back.uv.tolist()) == (TRIANGLE[::-1], TOP_LEFT_UV[::-1])
    assert back.material.texture[0, 0].tolist() == [0, 0, 255, 255]
    assert (back.material.factor[3], back.material.wrap) == (0.5, ("mirror", "repeat"))


@needs_usd
def test_usd_references_transforms_visibility_and_up_axis(tmp_path):
    write_texture(tmp_path / "parts", "blue")
    write_asset(tmp_path / "parts/a.usda", USD)
    scene = """#usda 1.0
    (upAxis = "Z")
    def "Shown" (references = @parts/a.usda@</Mesh>) {
        double3 xformOp:translate = (5, 0, 0)
        uniform token[] xformOpOrder = ["xformOp:translate"]
    }
    def "Hidden" (references = @parts/a.usda@</Mesh>) {
        token visibility = "invisible"
    }
    """
    asset = write_asset(tmp_path / "scene.usda", scene)
    front, back = asset.load_mesh()
    np.testing.assert_allclose(front.vertices, np.add(TRIANGLE_FROM_Z_UP, (5, 0, 0)))
    assert back.material.texture[0, 0, 2] == 255
    write_texture(tmp_path / "parts", "red")
    assert write_asset(tmp_path / "scene.usda", scene).identity != asset.identity


@needs_usd
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('#usda 1.0\ndef "A" (references = @../outside.usda@</Mesh>) {}', "outside"),
        (USD.replace("@maps/", "@../maps/"), "missing or outside"),
        ('#usda 1.0\ndef Sphere "A" {}', "is a Sphere, not a mesh"),
        (USD[:200], "not a valid USD"),
    ],
    ids=["outside-layer", "outside-texture", "sphere", "truncated"],
)
def test_unusable_usd_names_the_cause(tmp_path, text, cause):
    write_texture(tmp_path, "blue")
    (tmp_path / "outside.usda").write_text(USD)
    with pytest.raises(InputError, match=cause):
        write_asset(tmp_path / "input/a.usda", text).load_mesh()


def test_file_without_its_extra_is_listed_with_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(assimp, "find_assimp", lambda: None)
    monkeypatch.setitem(sys.modules, "pxr.Usd", None)
    (tmp_path / "a.fbx").write_text(FBX)
    (tmp_path / "b.usda").write_text(USD)
    write_asset(tmp_path / "c.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3")
    fbx, usd = list_assets(tmp_path).skipped
    assert "pip install 'gausslock[assimp]'" in fbx.cause
    assert "pip install 'gausslock[usd]'" in usd.cause
