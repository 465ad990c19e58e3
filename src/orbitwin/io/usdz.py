"""USDZ, by OpenUSD."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from orbitwin.errors import InputError
from orbitwin.io.folder import ScanFolder
from orbitwin.runtime import store


def export_usdz(scan: ScanFolder, folder: Path) -> Path:
    try:
        from pxr import Sdf, Usd, UsdGeom, UsdShade, UsdUtils
    except ImportError:
        raise InputError('USDZ needs OpenUSD. In a checkout, run: pip install ".[usd]"') from None

    vertices, first, numbers = np.unique(scan.mesh.vertices.astype(np.float32), True, True, axis=0)
    faces, kinds = scan.mesh.faces, Sdf.ValueTypeNames
    with tempfile.TemporaryDirectory(prefix="orbitwin-") as name:
        work = Path(name)
        scan.texture.save(work / "texture.png", compress_level=3)
        stage = Usd.Stage.CreateNew(str(work / "object.usdc"))
        UsdGeom.SetStageUpAxis(stage, UsdGeom.Tokens.z)
        UsdGeom.SetStageMetersPerUnit(stage, 1)
        stage.SetDefaultPrim(UsdGeom.Xform.Define(stage, "/object").GetPrim())

        mesh = UsdGeom.Mesh.Define(stage, "/object/mesh")
        mesh.CreatePointsAttr().Set(vertices)
        mesh.CreateExtentAttr().Set(np.array([vertices.min(0), vertices.max(0)]))
        mesh.CreateNormalsAttr().Set(scan.mesh.vertex_normals[first].astype(np.float32))
        mesh.CreateFaceVertexCountsAttr([3] * len(faces))
        mesh.CreateFaceVertexIndicesAttr(numbers[faces].ravel().tolist())
        mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)
        st = UsdGeom.PrimvarsAPI(mesh).CreatePrimvar("st", kinds.TexCoord2fArray, "faceVarying")
        st.Set(scan.uv[faces.ravel()].astype(np.float32))

        material = UsdShade.Material.Define(stage, "/object/material")
        reader, texture, surface = (
            UsdShade.Shader.Define(stage, f"/object/material/{own}")
            for own in ("reader", "texture", "surface")
        )
        reader.CreateIdAttr("UsdPrimvarReader_float2")
        reader.CreateInput("varname", kinds.String).Set("st")
        texture.CreateIdAttr("UsdUVTexture")
        texture.CreateInput("file", kinds.Asset).Set("texture.png")
        texture.CreateInput("sourceColorSpace", kinds.Token).Set("sRGB")
        texture.CreateInput("st", kinds.Float2).ConnectToSource(
            reader.CreateOutput("result", kinds.Float2)
        )
        surface.CreateIdAttr("UsdPreviewSurface")
        surface.CreateInput("roughness", kinds.Float).Set(0.9)
        surface.CreateInput("diffuseColor", kinds.Color3f).ConnectToSource(
            texture.CreateOutput("rgb", kinds.Float3)
        )
        material.CreateSurfaceOutput().ConnectToSource(surface.CreateOutput("surface", kinds.Token))
        UsdShade.MaterialBindingAPI.Apply(mesh.GetPrim()).Bind(material)
        stage.Save()
        UsdUtils.CreateNewUsdzPackage(str(work / "object.usdc"), str(work / "object.usdz"))
        with store.replacing(folder / "object.usdz") as partial:
            shutil.copyfile(work / "object.usdz", partial)
    return folder / "object.usdz"
