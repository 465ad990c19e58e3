"""USDZ, by OpenUSD. Each part is a rigid body, whose frame is the file's with the joints at 0."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdPhysics, UsdShade, UsdUtils
from scipy.spatial.transform import Rotation

from orbitwin.geometry.kinematics import world_from_parts
from orbitwin.geometry.transforms import scale_of, transform_points
from orbitwin.io.asset import Asset
from orbitwin.io.links import (
    Dynamics,
    Link,
    RobotOptions,
    estimate_dynamics,
    is_solid,
    simplify_parts,
    weigh_links,
)
from orbitwin.mesh.model import joint_name, part_name
from orbitwin.runtime import store

_CODES_PER_SECOND = 24  # Blender plays at that rate, whatever the file says
_PHOTO_S = 0.25  # from one frame to the next, where they have no times
_SLIP = 1e-4  # of a joint's range a second: the speed at which its brake has its whole force


def export_usdz(
    asset: Asset,
    folder: Path,
    options: RobotOptions,
    file_from_object: np.ndarray,
    frames: list[dict[str, Any]],
) -> Path:
    """`asset` is in metres, with Z up."""
    placed, per_metre = asset.moved(file_from_object), scale_of(file_from_object)
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.SetStageUpAxis(stage, "Z" if file_from_object[2, 2] else "Y")
    UsdGeom.SetStageMetersPerUnit(stage, 1 / round(per_metre))
    root = UsdGeom.Xform.Define(stage, f"/{options.name or 'object'}").GetPrim()
    stage.SetDefaultPrim(root)
    Usd.ModelAPI(root).SetKind("component")
    material = _add_material(root, list(asset.maps))
    names = map(part_name, range(len(asset.origins)))
    bodies = [_add(UsdGeom.Xform, root, n).GetPrim() for n in names] if asset.joints else [root]
    for part, body in enumerate(bodies):
        _add_mesh(body, placed.part(part), placed.origins[part], material)
    # An open surface can still be shown; a simulator then estimates its mass.
    is_weighed = asset.joints or options.mass or is_solid(asset)
    links = weigh_links(asset, options.mass) if is_weighed else []
    for part, link in enumerate(links):
        _add_mass(bodies[part], link, asset.origins[part], file_from_object)
    if asset.joints:
        dynamics = estimate_dynamics(asset, simplify_parts(asset), links)
        _add_joints(root, bodies, placed, dynamics, per_metre)
        _add_animation(root, bodies, placed, frames)
    if options.fixed_base:
        _add(UsdPhysics.FixedJoint, root, "root").CreateBody1Rel().AddTarget(bodies[0].GetPath())
    with tempfile.TemporaryDirectory(prefix="orbitwin-", ignore_cleanup_errors=True) as name:
        work = Path(name)
        for role, picture in asset.maps.items():
            picture.save(work / f"{role}.jpg", quality=95, subsampling=0)
        stage.GetRootLayer().Export(str(work / "object.usdc"))
        UsdUtils.CreateNewUsdzPackage(str(work / "object.usdc"), str(work / "object.usdz"))
        with store.replacing(folder / "object.usdz") as partial:
            shutil.copyfile(work / "object.usdz", partial)
    return folder / "object.usdz"


def _add(schema: Any, parent: Any, name: str) -> Any:
    return schema.Define(parent.GetStage(), parent.GetPath().AppendChild(name))


def _add_material(root: Any, maps: list[str]) -> Any:
    material, kinds = _add(UsdShade.Material, root, "material"), Sdf.ValueTypeNames
    reader, surface = (_add(UsdShade.Shader, material.GetPrim(), n) for n in ("reader", "surface"))
    reader.CreateIdAttr("UsdPrimvarReader_float2")
    reader.CreateInput("varname", kinds.String).Set("st")
    surface.CreateIdAttr("UsdPreviewSurface")
    surface.CreateInput("roughness", kinds.Float).Set(0.9)
    slots = {
        "texture": ("diffuseColor", kinds.Color3f, "rgb", kinds.Float3),
        "normal": ("normal", kinds.Normal3f, "rgb", kinds.Float3),
        "occlusion": ("occlusion", kinds.Float, "r", kinds.Float),
    }
    for name in maps:
        texture = _add(UsdShade.Shader, material.GetPrim(), name)
        texture.CreateIdAttr("UsdUVTexture")
        texture.CreateInput("file", kinds.Asset).Set(f"./{name}.jpg")
        texture.CreateInput("sourceColorSpace", kinds.Token).Set(
            "sRGB" if name == "texture" else "raw"
        )
        texture.CreateInput("st", kinds.Float2).ConnectToSource(
            reader.CreateOutput("result", kinds.Float2)
        )
        if name == "normal":
            texture.CreateInput("scale", kinds.Float4).Set((2, 2, 2, 1))
            texture.CreateInput("bias", kinds.Float4).Set((-1, -1, -1, 0))
        surface.CreateInput(*slots[name][:2]).ConnectToSource(
            texture.CreateOutput(*slots[name][2:])
        )
    material.CreateSurfaceOutput().ConnectToSource(surface.CreateOutput("surface", kinds.Token))
    return material


def _add_mesh(body: Any, part: Asset, origin: np.ndarray, material: Any) -> None:
    mesh, (solid, _) = _add(UsdGeom.Mesh, body, "mesh"), part.welded()
    vertices = (solid.vertices + origin).astype(np.float32)
    mesh.CreatePointsAttr().Set(vertices)
    mesh.CreateExtentAttr().Set(np.array([vertices.min(0), vertices.max(0)]))
    mesh.CreateNormalsAttr().Set(part.normals[part.faces.ravel()].astype(np.float32))
    mesh.SetNormalsInterpolation("faceVarying")
    mesh.CreateFaceVertexCountsAttr([3] * len(solid.faces))
    mesh.CreateFaceVertexIndicesAttr(solid.faces.ravel().tolist())
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)
    kind = Sdf.ValueTypeNames.TexCoord2fArray
    st = UsdGeom.PrimvarsAPI(mesh).CreatePrimvar("st", kind, "faceVarying")
    st.Set(part.uv[part.faces.ravel()].astype(np.float32))
    UsdShade.MaterialBindingAPI.Apply(mesh.GetPrim()).Bind(material)
    UsdPhysics.RigidBodyAPI.Apply(body)
    UsdPhysics.CollisionAPI.Apply(mesh.GetPrim())
    UsdPhysics.MeshCollisionAPI.Apply(mesh.GetPrim()).CreateApproximationAttr("convexDecomposition")


def _add_mass(body: Any, link: Link, origin: np.ndarray, file_from_object: np.ndarray) -> None:
    mass, linear = UsdPhysics.MassAPI.Apply(body), file_from_object[:3, :3]
    moments, axes = np.linalg.eigh(linear @ link.inertia @ linear.T)
    mass.CreateMassAttr(link.mass)
    mass.CreateCenterOfMassAttr(
        tuple(transform_points(file_from_object, origin + link.centre_of_mass))
    )
    mass.CreateDiagonalInertiaAttr(tuple(moments))
    mass.CreatePrincipalAxesAttr(_to_quaternion(Rotation.from_matrix(axes * np.linalg.det(axes))))


def _add_joints(
    root: Any, bodies: list[Any], asset: Asset, all_dynamics: list[Dynamics], per_metre: float
) -> None:
    UsdPhysics.ArticulationRootAPI.Apply(root)
    for index, (joint, dynamics) in enumerate(zip(asset.joints, all_dynamics, strict=True)):
        schema = UsdPhysics.RevoluteJoint if joint.is_hinge else UsdPhysics.PrismaticJoint
        added, child = _add(schema, root, joint_name(index)), bodies[index + 1]
        turn = _to_quaternion(Rotation.align_vectors(joint.axis, [1, 0, 0])[0])
        for side, body in enumerate((bodies[joint.parent], child)):
            added.GetPrim().GetRelationship(f"physics:body{side}").AddTarget(body.GetPath())
            added.GetPrim().GetAttribute(f"physics:localPos{side}").Set(tuple(joint.pivot))
            added.GetPrim().GetAttribute(f"physics:localRot{side}").Set(turn)
        lower, upper = np.multiply(dynamics.limits, np.degrees(1) if joint.is_hinge else per_metre)
        added.CreateAxisAttr("X")
        added.CreateLowerLimitAttr(lower)
        added.CreateUpperLimitAttr(upper)
        # UsdPhysics has no joint friction, but a weak drive that aims to stand still is the same.
        brake = UsdPhysics.DriveAPI.Apply(
            added.GetPrim(), "angular" if joint.is_hinge else "linear"
        )
        friction = dynamics.friction * per_metre ** (1 + joint.is_hinge)
        brake.CreateMaxForceAttr(friction)
        brake.CreateDampingAttr(friction / (_SLIP * (upper - lower)))
        # The simulator makes its own convex pieces, and those of neighbours would overlap.
        others = [body.GetPath() for body in bodies[: index + 1]]
        UsdPhysics.FilteredPairsAPI.Apply(child).CreateFilteredPairsRel().SetTargets(others)


def _add_animation(
    root: Any, bodies: list[Any], asset: Asset, frames: list[dict[str, Any]]
) -> None:
    """In a variant, since time samples would override what a simulator computes."""
    times = np.array([frame.get("time", np.nan) for frame in frames])
    if np.isnan(times).any():
        times = _PHOTO_S * np.arange(len(frames))
    codes, stage = _CODES_PER_SECOND * (times - times[0]), root.GetStage()
    stage.SetTimeCodesPerSecond(_CODES_PER_SECOND)
    stage.SetFramesPerSecond(_CODES_PER_SECOND)
    stage.SetStartTimeCode(0)
    stage.SetEndTimeCode(np.ceil(codes[-1]))
    motion = root.GetVariantSets().AddVariantSet("motion")
    for variant in "simulated", "filmed":
        motion.AddVariant(variant)
    motion.SetVariantSelection("filmed")
    poses = world_from_parts(asset.joints, len(frames))
    with motion.GetVariantEditContext():
        for body, track, origin in zip(bodies[1:], poses[1:], asset.origins[1:], strict=True):
            # About the pivot, so that between samples a hinge stays on its axis.
            frame = UsdGeom.Xformable(body)
            shift, turn = frame.AddTranslateOp(), frame.AddOrientOp()
            frame.AddTranslateOp(opSuffix="pivot").Set(tuple(-origin))
            for code, pose in [
                (Usd.TimeCode.Default(), np.eye(4)),
                *zip(codes, track, strict=True),
            ]:
                shift.Set(tuple(transform_points(pose, origin)), code)
                turn.Set(_to_quaternion(Rotation.from_matrix(pose[:3, :3])), code)


def _to_quaternion(rotation: Rotation) -> Any:
    return Gf.Quatf(*rotation.as_quat(scalar_first=True))
