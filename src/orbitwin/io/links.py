"""What a simulator needs and a video cannot tell: masses, and each joint's limits and friction."""

import re
from dataclasses import dataclass, replace

import numpy as np
import trimesh
from manifold3d import ManifoldError

from orbitwin.errors import InputError
from orbitwin.geometry.kinematics import Joint, carried_by, world_from_parts
from orbitwin.geometry.transforms import transform_points
from orbitwin.geometry.triangles import Triangles
from orbitwin.io.asset import Asset
from orbitwin.mesh.limits import find_limits
from orbitwin.mesh.model import part_name

DENSITY = 700.0  # kg/m^3, about chipboard's
_SKIN_M = 0.007  # a scan cannot look inside, and what is thicker than a board is seldom solid
_GRAVITY = np.array([0, 0, -9.81])  # m/s^2
_HOLD = 1.5  # friction, of the most that gravity does to the joint of an upright object
_DRAG = 0.2  # and of the most that it could do; so that a door or a drawer does not glide
_GLIDE_S = 1.0  # for the whole range, at the speed where damping is as strong as friction
_MOST_DAMPING = 60.0  # per second; PyBullet applies it explicitly, at 240 Hz
_LEAST_EFFORT = 100.0  # N or Nm
_COARSE_TRIANGLES = 3000


@dataclass(frozen=True)
class RobotOptions:
    name: str | None = None
    mass: float | None = None  # kg, of all parts
    fixed_base: bool = False
    actuators: bool = False
    ros_package: str | None = None

    def __post_init__(self) -> None:
        if self.name is not None and not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", self.name):
            raise InputError(
                f"--name is {self.name!r}. ROS and USD take only A to Z, then digits and _ too."
            )
        if self.ros_package is not None and not re.fullmatch(r"\w[\w./-]*", self.ros_package):
            raise InputError(
                f"--ros-package is {self.ros_package!r}. Give a package's name, and perhaps a "
                "folder in it, such as kitchen/models/oven."
            )

    @property
    def prefix(self) -> str:
        return f"{self.name}_" if self.name else ""


@dataclass(frozen=True)
class Link:
    mass: float
    centre_of_mass: np.ndarray  # [3], from the link's origin
    inertia: np.ndarray  # [3, 3], about the centre of mass


@dataclass(frozen=True)
class Dynamics:
    """Of a joint. Forces are torques for a hinge."""

    limits: tuple[float, float]
    inertia: float  # of all that it moves; a mass for a slider
    friction: float
    effort: float  # that an actuator may exert

    @property
    def damping(self) -> float:
        """Against slams: they drive thin parts through a soft limit and into each other."""
        speed = (self.limits[1] - self.limits[0]) / _GLIDE_S
        return self.friction / max(speed, self.friction / (_MOST_DAMPING * self.inertia))


def is_solid(asset: Asset) -> bool:
    try:
        return bool(asset.welded()[0].to_manifold().volume() > 0)
    except ManifoldError:
        return False


def simplify_parts(asset: Asset) -> list[Triangles]:
    """Each part as a coarse solid, in the object frame."""
    solids = (asset.part(part).welded()[0] for part in range(len(asset.origins)))
    return [
        Triangles(solid.vertices + origin, solid.faces).simplified(_COARSE_TRIANGLES)
        for solid, origin in zip(solids, asset.origins, strict=True)
    ]


def weigh_links(asset: Asset, total_mass: float | None) -> list[Link]:
    """A part weighs what its skin does, and that is spread evenly through it."""
    parts = [asset.part(part) for part in range(len(asset.origins))]
    for number, part in enumerate(parts):
        if not is_solid(part):
            raise InputError(
                f"The surface of '{part_name(number)}' in object.glb is not closed, or faces "
                "inwards, so it cannot be simulated. Mend it in your editor, or export an OBJ."
            )
    bodies = [trimesh.Trimesh(part.vertices, part.faces, process=False) for part in parts]
    masses = DENSITY * np.array([min(body.volume, _SKIN_M * body.area) for body in bodies])
    masses *= (total_mass or masses.sum()) / masses.sum()
    return [
        Link(float(mass), body.center_mass, mass / body.volume * body.moment_inertia)
        for mass, body in zip(masses, bodies, strict=True)
    ]


def estimate_dynamics(asset: Asset, solids: list[Triangles], links: list[Link]) -> list[Dynamics]:
    limits = [find_limits(j, solids[j.parent], solids[k]) for k, j in enumerate(asset.joints, 1)]
    # Gravity's load on a joint depends on all of them, so they are tried at random together.
    rng, tries = np.random.default_rng(0), 200
    tried = [
        replace(joint, values=rng.uniform(*pair, tries))
        for joint, pair in zip(asset.joints, limits, strict=True)
    ]
    poses = world_from_parts(tried, tries)
    centres = asset.origins + [link.centre_of_mass for link in links]
    return [
        _load_joint(joint, part, limits[part - 1], carried_by(tried, part), links, centres, poses)
        for part, joint in enumerate(asset.joints, 1)
    ]


def _load_joint(
    joint: Joint,
    child: int,
    limits: tuple[float, float],
    is_carried: np.ndarray,
    links: list[Link],
    centres: np.ndarray,
    world_from_links: np.ndarray,
) -> Dynamics:
    spin, drift = joint.twist.reshape(2, 3)
    momentum, inertia = np.zeros((world_from_links.shape[1], 3)), 0.0
    for part in np.flatnonzero(is_carried):
        child_from_part = np.linalg.inv(world_from_links[child]) @ world_from_links[part]
        places = np.array([transform_points(pose, centres[part]) for pose in child_from_part])
        velocity, link = np.cross(spin, places) + drift, links[part]
        momentum += link.mass * velocity
        inertia += spin @ link.inertia @ spin + link.mass * (velocity**2).sum(1).mean()
    upright = np.abs((_GRAVITY @ world_from_links[child, :, :3, :3] * momentum).sum(1)).max()
    # A balanced wheel has no load, so its radius of gyration stands in for the lever.
    mass = sum(links[part].mass for part in np.flatnonzero(is_carried))
    most = np.linalg.norm(_GRAVITY) * np.sqrt(mass * inertia)
    friction = float(_HOLD * upright + _DRAG * most)
    return Dynamics(limits, float(inertia), friction, max(_LEAST_EFFORT, 4 * friction))
