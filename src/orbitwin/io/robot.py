"""A model for simulators, and its meshes. With joints at 0, links have the object frame's axes."""

from dataclasses import dataclass
from pathlib import Path

import trimesh

from orbitwin.geometry.triangles import Triangles
from orbitwin.io import obj
from orbitwin.io.asset import Asset
from orbitwin.io.links import (
    Dynamics,
    Link,
    RobotOptions,
    estimate_dynamics,
    simplify_parts,
    weigh_links,
)
from orbitwin.mesh.clearance import clear_pieces
from orbitwin.mesh.model import joint_name, part_name
from orbitwin.runtime import progress, store
from orbitwin.runtime.processes import run_child
from orbitwin.runtime.threads import in_parallel


@dataclass(frozen=True)
class Robot:
    asset: Asset
    options: RobotOptions
    links: list[Link]
    dynamics: list[Dynamics]
    pieces: list[list[Triangles]]  # convex, in the object frame

    def link_name(self, part: int) -> str:
        return self.options.prefix + part_name(part)

    def joint_name(self, part: int) -> str:
        """Of the joint that moves `part`."""
        return self.options.prefix + joint_name(part - 1)

    def mesh_paths(self, part: int) -> list[str]:
        """The visual mesh, then the pieces."""
        endings = ["", *(f"_collision{number:02}" for number in range(len(self.pieces[part])))]
        return [f"meshes/{self.link_name(part)}{ending}.obj" for ending in endings]


def write_meshes(asset: Asset, folder: Path, options: RobotOptions) -> Robot:
    links, solids = weigh_links(asset, options.mass), simplify_parts(asset)
    decomposed = in_parallel(_decompose, solids)
    dynamics = estimate_dynamics(asset, solids, links)
    bulging = list(progress.track(decomposed, "collision shapes", len(solids)))
    limits, sole = [joint.limits for joint in dynamics], asset.part(0).vertices[:, 2].min()
    pieces = clear_pieces(bulging, solids, asset.joints, limits, sole)
    robot = Robot(asset, options, links, dynamics, pieces)
    obj.write_material({"texture": asset.maps["texture"]}, folder / "meshes", options.prefix)
    for part, origin in enumerate(asset.origins):
        visual, *collisions = robot.mesh_paths(part)
        obj.write_obj(asset.part(part), folder / visual, options.prefix)
        for path, piece in zip(collisions, pieces[part], strict=True):
            bare = trimesh.Trimesh(piece.vertices - origin, piece.faces, process=False)
            store.write_text(folder / path, trimesh.exchange.obj.export_obj(bare))
    return robot


def _decompose(solid: Triangles) -> list[Triangles]:
    return run_child("orbitwin.mesh.convex_process", solid, list[Triangles])
