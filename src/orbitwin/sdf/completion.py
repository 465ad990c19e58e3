"""Guessed geometry: the insides of furniture, which the frames show only as darkness.

A cavity behind a door is the door's shape extruded backwards, up to confirmed surface. A drawer
whose top is dark and unconfirmed becomes an open tray, with a pocket in the base.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from orbitwin.geometry.box import Box
from orbitwin.geometry.hull import Hull
from orbitwin.geometry.transforms import compose, transform_points, unit
from orbitwin.sdf import band, grid
from orbitwin.sdf.fairing import confirmed_and_shown
from orbitwin.sdf.field import BORDER, Part, SdfGrid
from orbitwin.sdf.openings import DEEP, shut_poses
from orbitwin.sdf.proxy import ProxyMesh
from orbitwin.sdf.scene import Scene

# In the spacing of the parts' points.
_WALL, _LEAST_TRAY = 1.2, 6.0
_DOOR_OVERLAP, _FRONT_OVERLAP, _PLAY = 1.5, 0.7, 0.3
_LEAST_ROOM = 5  # halves of it, across a cavity
_LEAST_SPACING = 1.4  # voxels, or the grid could not hold a wall
_SURE, _OUTSIDE = 0.1, 0.3  # of the views: that confirm a vertex; that show one on the outside
_DARK = 0.7  # of the brightness of a drawer's front
_LEVEL = 0.2  # the steepest slope that a drawer runs on


@dataclass(frozen=True)
class _Block:
    """A voxel grid over an oriented box."""

    part_from_block: np.ndarray
    points: np.ndarray  # [X, Y, Z, 3], along the axes

    @staticmethod
    def over(box: Box, axes: np.ndarray, step: float) -> "_Block":
        box = box.grown(3 * step)
        cells = np.moveaxis(np.indices((box.size / step).astype(int) + 2), 0, -1)
        return _Block(compose(step * axes, axes @ box.low), box.low + step * cells)

    def stamp(self, field: SdfGrid, part: int, mask: np.ndarray, to_solid: bool = False) -> None:
        """Make the part empty, or solid, in the `mask`."""
        grid_from_block = field.grid_from_part(part) @ self.part_from_block
        corners = transform_points(grid_from_block, Box(np.zeros(3), np.array(mask.shape)).corners)
        ends = np.array([corners.min(0), corners.max(0) + 1], int)
        low, high = np.clip(ends, *(field.bounds[part] + [[BORDER], [-BORDER]]))
        block_from_window = np.linalg.inv(grid_from_block) @ compose(np.eye(3), low)
        smooth = ndimage.gaussian_filter(mask.astype(np.float32), 0.7)
        share = ndimage.affine_transform(smooth, block_from_window, 0, tuple(high - low), order=1)
        distance = field.values[low[0] : high[0], low[1] : high[1], low[2] : high[2], 0]
        sign = -1 if to_solid else 1
        distance[:] = sign * np.maximum(sign * distance, band.WIDTH * (2 * share - 1))


def guess_insides(field: SdfGrid, scene: Scene) -> None:
    if not (shut := shut_poses(scene)):
        return
    proxy = ProxyMesh.of(field)
    confirmed, shown = confirmed_and_shown(proxy, scene)
    is_kept = (proxy.parts == 0) & ((confirmed > _SURE) | (shown > _OUTSIDE))
    kept, normals = proxy.vertices[is_kept], unit(proxy.areas[is_kept])
    spacing = max(scene.spacing, _LEAST_SPACING * field.voxel)
    for index, pose in shut.items():
        part = scene.parts[index]
        if part.inwards is None:
            door = transform_points(pose, part.points)
            _square_cavity(field, door, scene.parts[0].points, kept, spacing)
            continue
        axes, body = _drawer_box(part, part.inwards, spacing)
        walls = transform_points(np.linalg.inv(pose), kept) @ axes
        body = _fit_in_case(body, walls, normals @ pose[:3, :3] @ axes, spacing)
        on_drawer = (proxy.parts == index) & (shown > _SURE)
        if _looks_open(proxy, on_drawer, confirmed > _SURE, axes, body, spacing):
            _make_tray(field, index, pose, axes, body, spacing)


def _square_cavity(
    field: SdfGrid, door: np.ndarray, base: np.ndarray, sure: np.ndarray, spacing: float
) -> None:
    """Behind the points of a shut `door`, within the `base`'s and up to its `sure` ones."""
    axes = np.linalg.eigh(np.cov(door.T))[1][:, ::-1]
    axes[:, 2] *= np.sign(axes[:, 2] @ (base.mean(0) - door.mean(0)))
    flat, far = door @ axes, (base @ axes[:, 2]).max()
    front = np.median(flat[:, 2])
    # The door's points, stacked behind each other.
    prism = np.column_stack([flat[:, :2], np.resize([front - 9, far + 9], len(flat))])
    box = Box(np.append(flat[:, :2].min(0), front), np.append(flat[:, :2].max(0), max(far, front)))
    block = _Block.over(box, axes, spacing / 2)
    shape, points = block.points.shape[:3], block.points.reshape(-1, 3) @ axes.T
    doorway = Hull.around(prism, -_DOOR_OVERLAP * spacing, 0.99)
    mouth = doorway.contains(block.points[:, :, 0].reshape(-1, 3)).reshape(shape[:2])

    is_empty = (
        grid.sample(field.values, transform_points(field.grid_from_part(0), points))[:, 0] > 0
    )
    is_inside = Hull.around(base, -_WALL * spacing).contains(points).reshape(shape)
    is_before = ~np.logical_or.accumulate(is_inside, 2) & is_inside.any(2, keepdims=True)
    in_door_frame = block.points[..., 2] < front + 0.5 * DEEP * spacing
    depths = np.logical_and.accumulate(is_empty.reshape(shape) | in_door_frame, 2).sum(2)[mouth]
    if (
        not len(depths)
        or block.points[0, 0, int(np.median(depths)) - 1, 2] < front + DEEP * spacing
    ):
        return
    cells = np.round(transform_points(np.linalg.inv(block.part_from_block), sure)).astype(int)
    is_confirmed = np.zeros(shape, bool)
    is_confirmed[tuple(cells[((cells >= 0) & (cells < shape)).all(1)].T)] = True
    may_go = (
        (is_inside | is_before)
        & ~ndimage.binary_dilation(is_confirmed, iterations=round(2 * _WALL))
        & mouth[..., None]
    )
    may_go[..., int(np.quantile(depths, 0.85)) :] = False
    # What passes between the sure points of a wall would drill tunnels through it.
    roomy = ndimage.grey_opening(np.logical_and.accumulate(may_go, 2), (_LEAST_ROOM,) * 2 + (1,))
    block.stamp(field, 0, roomy)


def _drawer_box(part: Part, back: np.ndarray, spacing: float) -> tuple[np.ndarray, Box]:
    """Axes that point back, across and up, and the body's box along them."""
    across = unit(np.cross([0, 0, 1], back))
    axes = np.column_stack([back, across, np.cross(back, across)])
    body = Box(*np.quantile(part.points @ axes, [0.01, 0.99], 0)).grown(-_FRONT_OVERLAP * spacing)
    lengthwise = part.unseen @ back
    body.low[0], body.high[0] = lengthwise.min() + spacing, max(lengthwise.max(), body.high[0])
    return axes, body


def _fit_in_case(body: Box, points: np.ndarray, normals: np.ndarray, spacing: float) -> Box:
    """A drawer's front may be as wide as its case, but the body must leave the case its walls."""
    ends, apart = np.array([body.low, body.high]), points - body.centre
    for axis, end in (1, 0), (1, 1), (2, 0), (2, 1), (0, 1):
        sign, beside = 2 * end - 1, np.delete(np.abs(apart) < 0.4 * body.size, axis, 1).all(1)
        outside = beside & (sign * normals[:, axis] > 0.7) & (sign * apart[:, axis] > 0)
        if outside.any():
            limit = np.median(sign * points[outside, axis]) - (_WALL + _PLAY) * spacing
            ends[end, axis] = sign * min(sign * ends[end, axis], limit)
    return Box(*ends)


def _looks_open(
    proxy: ProxyMesh,
    on_drawer: np.ndarray,
    is_sure: np.ndarray,
    axes: np.ndarray,
    body: Box,
    spacing: float,
) -> bool:
    """A level, roomy body, whose top is darker than its front and found by no stereo."""
    if abs(axes[2, 0]) > _LEVEL or body.size.min() < _LEAST_TRAY * spacing:
        return False
    normals, greys = unit(proxy.areas) @ axes, proxy.colours.mean(1)
    above = _raise(body.grown(-2 * _WALL * spacing), body.size[2]).contains(proxy.vertices @ axes)
    top, front = on_drawer & above & (normals[:, 2] > 0.5), on_drawer & (normals[:, 0] < -0.5)
    if not (top.any() and front.any()):
        return False
    return bool(
        is_sure[top].mean() < 0.5 and np.median(greys[top]) < _DARK * np.median(greys[front])
    )


def _make_tray(
    field: SdfGrid, index: int, shut: np.ndarray, axes: np.ndarray, body: Box, spacing: float
) -> None:
    hollow = _raise(body.grown(-_WALL * spacing), body.size[2])
    block = _Block.over(_raise(body, body.size[2]).grown(spacing), axes, spacing / 2)
    block.stamp(field, index, body.contains(block.points), to_solid=True)
    block.stamp(field, index, hollow.contains(block.points))
    pocket = _Block(shut @ block.part_from_block, block.points)
    pocket.stamp(field, 0, body.grown(_PLAY * spacing).contains(block.points))


def _raise(box: Box, by: float) -> Box:
    return Box(box.low, box.high + np.array([0, 0, by]))
