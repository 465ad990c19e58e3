"""Scenes of rounded boxes, whose exact distance field is the truth that tests compare with."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.geometry.transforms import compose, transform_points

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Shape:
    """All points within `radius` of a box: also a ball or a capsule, where the box is flat."""

    centre: Triple
    half_size: Triple
    radius: float
    colour: Triple
    turn_deg: Triple = (0, 0, 0)  # about X, Y, then Z
    part: int = 0

    @property
    def shape_from_world(self) -> np.ndarray:
        rotation = Rotation.from_euler("xyz", self.turn_deg, degrees=True).as_matrix()
        return np.linalg.inv(compose(rotation, np.array(self.centre)))

    def distance(self, points: np.ndarray) -> np.ndarray:
        beyond = np.abs(transform_points(self.shape_from_world, points)) - self.half_size
        return (
            np.linalg.norm(np.maximum(beyond, 0), axis=-1)
            + np.minimum(beyond.max(-1), 0)
            - self.radius
        )


@dataclass(frozen=True)
class Stage:
    """An object in a room, Z up. With a floor, it stands on the plane z = 0."""

    shapes: tuple[Shape, ...]
    clutter: tuple[Shape, ...] = ()
    has_floor: bool = True
    joints: tuple[Joint, ...] = ()  # with a value for each frame

    def shape_from_world(self, shape: Shape, frame: int) -> np.ndarray:
        if not shape.part:
            return shape.shape_from_world
        poses = world_from_parts(self.joints, len(self.joints[0].values))
        return shape.shape_from_world @ np.linalg.inv(poses[shape.part, frame])

    def distance(self, points: np.ndarray) -> np.ndarray:
        """Signed, to the object alone, with its joints at 0."""
        return np.min([shape.distance(points) for shape in self.shapes], axis=0)


def robot_on_table() -> Stage:
    """A toy about 1 high, with thin limbs and gaps between them."""
    blue, orange, grey, dark = (
        (0.2, 0.45, 0.8),
        (0.95, 0.55, 0.15),
        (0.8, 0.8, 0.78),
        (0.2, 0.2, 0.25),
    )
    pairs = [
        shape
        for side in (-1, 1)
        for shape in (
            Shape((0.11 * side, -0.03, 0.035), (0.05, 0.09, 0.02), 0.02, orange),
            Shape((0.11 * side, 0, 0.18), (0, 0, 0.12), 0.04, grey),
            Shape((0.27 * side, 0, 0.5), (0, 0, 0.11), 0.035, grey, (0, -40 * side, 0)),
            Shape((0.36 * side, 0, 0.39), (0, 0, 0), 0.06, orange),
            Shape((0.06 * side, -0.11, 0.79), (0, 0, 0), 0.035, dark),
        )
    ]
    trunk = [
        Shape((0, 0, 0.46), (0.14, 0.08, 0.13), 0.05, blue),
        Shape((0, 0, 0.66), (0, 0, 0.03), 0.05, dark),
        Shape((0, 0, 0.78), (0.1, 0.07, 0.05), 0.04, grey),
        Shape((0, 0, 0.92), (0, 0, 0.05), 0.015, dark),
        Shape((0, 0, 0.98), (0, 0, 0), 0.035, (0.9, 0.2, 0.2)),
    ]
    clutter = (
        Shape((1.15, 0.5, 0.1), (0.16, 0.1, 0.09), 0.01, (0.3, 0.65, 0.35), (0, 0, 30)),
        Shape((-0.9, 0.9, 0.13), (0, 0, 0), 0.13, (0.8, 0.75, 0.2)),
    )
    return Stage((*trunk, *pairs), clutter)


def chest_on_table(frames: int) -> Stage:
    """An open box whose lid swings up and down twice."""
    wood, lid = (0.3, 0.5, 0.75), (0.9, 0.65, 0.3)
    walls = [
        shape
        for side in (-1, 1)
        for shape in (
            Shape((0, 0.25 * side, 0.2), (0.38, 0.015, 0.19), 0.01, wood),
            Shape((0.365 * side, 0, 0.2), (0.015, 0.25, 0.19), 0.01, wood),
        )
    ]
    floor = Shape((0, 0, 0.1), (0.36, 0.24, 0.09), 0.01, wood)
    top = Shape((0, 0, 0.44), (0.38, 0.265, 0.025), 0.01, lid, part=1)
    hinge = Joint(
        True, np.array([-1.0, 0, 0]), np.array([0, 0.275, 0.405]), 1.4 * _swings(frames, 2)
    )
    return Stage((*walls, floor, top), robot_on_table().clutter, joints=(hinge,))


def arm_on_table(frames: int) -> Stage:
    """Three links in a chain: a post, a boom that swivels on it, and a paddle that nods."""
    shapes = (
        Shape((0, 0, 0.2), (0.16, 0.16, 0.18), 0.02, (0.3, 0.5, 0.75)),
        Shape((0.08, 0, 0.52), (0.26, 0.1, 0.09), 0.02, (0.9, 0.65, 0.3), part=1),
        Shape((0.3, 0, 0.82), (0.04, 0.15, 0.16), 0.02, (0.4, 0.8, 0.45), part=2),
    )
    swivel = Joint(True, np.array([0.0, 0, 1]), np.zeros(3), 1.1 * _swings(frames, 1.5))
    nod = Joint(
        True, np.array([0.0, 1, 0]), np.array([0.3, 0, 0.64]), 0.8 * _swings(frames, 2.5), 1
    )
    return Stage(shapes, joints=(swivel, nod))


def toy_in_hand(frames: int) -> Stage:
    """The robot, held by its legs. The wrist turns it once round, and tips it to and fro."""
    skin, done = (0.87, 0.62, 0.5), np.arange(frames) / frames
    hand = (
        Shape((0, 0, -0.16), (0.06, 0.02, 0.06), 0.09, skin),
        Shape((0, 0, -0.75), (0, 0, 0.5), 0.11, skin),
        Shape((0.1, -0.12, 0.02), (0, 0, 0.15), 0.04, skin, (-12, 0, 0)),
        Shape((0.1, 0.1, 0.04), (0, 0, 0.17), 0.035, skin, (8, 0, 0)),
    )
    tip = Joint(True, np.array([1.0, 0, 0]), np.array([0, 0, 0.45]), 0.4 * np.sin(4 * np.pi * done))
    turn = Joint(True, np.array([0.0, 0, 1]), np.zeros(3), 2 * np.pi * done, 1)
    toy, holder = (
        tuple(replace(s, part=2) for s in own) for own in (robot_on_table().shapes, hand)
    )
    return Stage(toy, holder, False, (tip, turn))


def pliers_in_hand(frames: int) -> Stage:
    """Two crossed, bent bars that open and shut while the wrist tips and turns them."""
    done, pivot = np.arange(frames) / frames, np.array([0, 0, 0.55])
    bars = [
        shape
        for part, side, colour in ((2, 1, (0.8, 0.1, 0.1)), (3, -1, (0.1, 0.25, 0.8)))
        for shape in (
            Shape(
                (0.05 * side, 0.014 * side, 0.72),
                (0.02, 0, 0.17),
                0.012,
                colour,
                (0, 16 * side, 0),
                part,
            ),
            Shape(
                (-0.09 * side, 0.014 * side, 0.42),
                (0.012, 0, 0.15),
                0.014,
                colour,
                (0, 35 * side, 0),
                part,
            ),
            Shape((-0.18 * side, 0.014 * side, 0.14), (0, 0, 0.17), 0.028, colour, part=part),
        )
    ]
    arm = Shape((-0.18, 0, -0.65), (0, 0, 0.55), 0.09, (0.87, 0.62, 0.5), part=2)
    tip = Joint(True, np.array([1.0, 0, 0]), pivot, 0.45 * np.sin(2 * np.pi * done))
    turn = Joint(True, np.array([0.0, 0, 1]), pivot, 1.0 * np.sin(2.6 * np.pi * done - 1), 1)
    hinge = Joint(True, np.array([0.0, -1, 0]), pivot, 0.55 * _swings(frames, 1.7), 2)
    return Stage(tuple(bars), (arm,), False, (tip, turn, hinge))


def _swings(frames: int, count: float) -> np.ndarray:
    return np.sin(np.pi * count * np.arange(frames) / frames) ** 2


def random_toy(rng: np.random.Generator) -> tuple[Shape, ...]:
    """Boxes, balls and rods that hang together and stand on z = 0; about 1 across."""
    palette, shapes = rng.uniform(0.08, 0.95, (rng.integers(1, 4), 3)), list[Shape]()
    for number in range(rng.integers(1, 9)):
        half = rng.uniform(0.03, 0.3, 3) * (rng.random(3) < 0.75) * (0.6 if number else 1)
        radius = (
            rng.uniform(0.01, 0.05)
            if half.min() > 0
            else rng.uniform(0.04, 0.1 if number else 0.25)
        )
        turn, centre = np.zeros(3), np.array([0, 0, half[2] + radius])
        if number:
            on, turn = shapes[rng.integers(number)], rng.choice([0, 0, 90, 35], 3)
            corner = np.clip(rng.normal(0, 1, 3), -1, 1) * np.add(on.half_size, on.radius / 2)
            centre = transform_points(np.linalg.inv(on.shape_from_world), corner)
            reach = np.abs(Rotation.from_euler("xyz", turn, degrees=True).as_matrix()[2]) @ half
            centre[2] = max(centre[2], reach + radius)
        colour = rng.choice(palette)
        shapes.append(Shape(_triple(centre), _triple(half), radius, _triple(colour), _triple(turn)))
    return tuple(shapes)


def _triple(values: np.ndarray) -> Triple:
    return float(values[0]), float(values[1]), float(values[2])
