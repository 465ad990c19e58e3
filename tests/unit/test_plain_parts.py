"""The hands and skinning that go with moving parts."""

from dataclasses import replace

import numpy as np
import trimesh

from orbitwin.apps.synthetic import film
from orbitwin.apps.synthetic.scenes import Shape, Stage
from orbitwin.geometry.box import Box
from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.transforms import transform_points
from orbitwin.motion.joints.occluders import find_occluders
from orbitwin.sdf import band
from orbitwin.sdf.field import Part, SdfGrid
from orbitwin.sdf.ownership import resolve_overlaps, surface_points
from orbitwin.sdf.proxy import ProxyMesh
from orbitwin.sdf.skinning import Bone, fit_bones, geodesic_assignment, skin_weights
from orbitwin.vision.features import FeatureMap

BODY = Shape((0, 0, 0.2), (0.3, 0.2, 0.19), 0.01, (0.2, 0.4, 0.8))
LID = Shape((0, 0, 0.43), (0.3, 0.2, 0.02), 0.01, (0.2, 0.4, 0.8), part=1)
HINGE = Joint(True, np.array([-1.0, 0, 0]), np.array([0, 0.21, 0.4]), np.linspace(0, 1.5, 8))


def field_of(*shapes, voxel=0.015):
    field = SdfGrid.empty(
        [Box(np.array([-0.4, -0.3, -0.05]), np.array([0.4, 0.3, 0.55]))] * len(shapes),
        voxel,
        band.WIDTH,
    )
    cells = np.moveaxis(np.indices(field.values.shape[:3]), 0, -1)
    for part, shape in enumerate(shapes):
        places = transform_points(
            np.linalg.inv(field.grid_from_part(part)), cells[field.cells(part)]
        )
        field.values[field.cells(part)][..., 0] = np.clip(shape.distance(places) / voxel, -3, 3)
    return field


def test_the_bones_give_an_overlap_to_the_part_that_stereo_found_there(rng):
    """The body starts with the shut lid melted into it, and the lid with a lump beneath it."""
    clouds = surface_points(field_of(BODY, LID))
    field = field_of(
        replace(BODY, centre=(0, 0, 0.22), half_size=(0.3, 0.2, 0.21)),
        replace(LID, centre=(0, 0, 0.38), half_size=(0.28, 0.18, 0.07)),
    )
    parts = Part.from_joints([HINGE], clouds, np.arange(8), np.ones(8, bool))

    bones = fit_bones(parts, surface_points(field), 0.015, rng)
    resolve_overlaps(field, parts, bones)

    proxy = ProxyMesh.of(field)
    body, lid = (proxy.vertices[proxy.parts == part] for part in range(2))
    assert abs(body[np.abs(body[:, :2]).max(1) < 0.15, 2].max() - 0.4) < 0.025
    assert abs(lid[:, 2].min() - 0.4) < 0.025
    vertices, owners = np.vstack([body, lid]), np.repeat([0, 1], [len(body), len(lid)])
    weights = skin_weights(vertices, owners, bones, [HINGE])
    lever = np.linalg.norm(np.cross(vertices - HINGE.pivot, HINGE.axis), axis=1)
    np.testing.assert_allclose(weights.sum(1), 1)
    assert (weights[np.arange(len(owners)), owners][lever > 0.02] == 1).all()
    assert (weights.argmax(1) == owners).all()
    assert (weights.max(1) < 1).any()


def test_geodesics_keep_a_tip_that_bends_towards_the_other_bone():
    """A hairpin: the upper leg's tip dips to halfway between the two bones."""
    along = np.linspace(0, 1, 200)
    lower, upper = (np.column_stack([along, 0 * along, np.full(200, z)]) for z in (0, 0.2))
    bend = np.column_stack([np.zeros((40, 2)), np.linspace(0, 0.2, 40)])
    tip = np.column_stack([np.ones(22), np.zeros(22), np.linspace(0.2, 0.095, 22)])
    bones = [Bone.inside(leg, 0.02) for leg in (lower, upper)]
    allowed = geodesic_assignment(
        np.vstack([lower, upper, bend, tip]), bones, np.tile(np.eye(4), (2, 1, 1)), 0.008
    )
    assert allowed[:200].tolist() == [[True, False]] * 200
    assert allowed[-1].tolist() == [False, True]
    assert allowed[420].tolist() == [True, True]


def test_an_arm_of_any_colour_is_an_occluder_and_a_highlight_is_not(rng):
    cameras, proxy = film.walk_round(8, (320, 240)), ProxyMesh.of(field_of(BODY))
    images, looks, colour = [], [], 0.5 + 0.3 * trimesh.unitize(rng.normal(size=3))
    arm, glint = np.zeros((2, 240, 320), bool)
    arm[140:170, :170], glint[140:160, 180:200] = True, True
    for view, camera in enumerate(cameras):
        mask = film.shoot(Stage((BODY,)), camera).mask
        kinds = np.where(arm & (view == 3), 2, mask)
        image = np.array([(0.1, 0.1, 0.1), (0.5, 0.5, 0.5), colour])[kinds]
        image[glint & (view == 3)] = 1
        images.append((255 * image).astype(np.uint8))
        patches = kinds[5::10, 5::10]
        looks.append(FeatureMap(camera, np.eye(16, dtype=np.float32)[patches], patches != 1))

    found = find_occluders(proxy, np.tile(np.eye(4), (1, 8, 1, 1)), looks, images.__getitem__)

    mask = film.shoot(Stage((BODY,)), cameras[3]).mask
    assert found[3][arm & mask].mean() > 0.9
    assert found[3][~arm & mask].mean() < 0.02
    assert not np.any(found[:3] + found[4:])
