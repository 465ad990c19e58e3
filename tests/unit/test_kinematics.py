"""Twists against SciPy's rotations and finite differences, and the least-squares loop."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from orbitwin.geometry.kinematics import Joint, twist_jacobians
from orbitwin.geometry.least_squares import damped_step, minimise
from orbitwin.geometry.transforms import transform_each, unit


@pytest.fixture(params=[True, False], ids=["hinge", "slider"])
def joint(request, rng):
    return Joint(request.param, unit(rng.normal(size=3)), rng.normal(size=3), rng.normal(0, 3, 9))


def test_a_joint_turns_about_its_pivot_or_slides_along_its_axis(joint, rng):
    points, motion = rng.normal(size=(9, 3)), np.outer(joint.values, joint.axis)
    turned = joint.pivot + Rotation.from_rotvec(motion).apply(points - joint.pivot)
    np.testing.assert_allclose(
        transform_each(joint.parent_from_child(), points),
        turned if joint.is_hinge else points + motion,
    )


def test_the_twist_jacobian_agrees_with_finite_differences(joint, rng):
    points, step = rng.normal(size=(9, 3)), rng.normal(0, 1e-6, 6 + 9)
    ahead, placed, behind = (
        transform_each(joint.stepped(sign * step).parent_from_child(), points)
        for sign in (1, 0, -1)
    )
    jacobian = twist_jacobians(placed, np.tile(np.eye(3), (9, 1, 1))) @ joint.step_twists()
    np.testing.assert_allclose(
        jacobian[..., :6] @ step[:6] + jacobian[..., 6] * step[6:, None],
        (ahead - behind) / 2,
        atol=1e-12,
    )


def test_damping_finds_the_root_that_gauss_newton_runs_away_from():
    def step(x, damping):
        slope = 1 / (1 + x**2)
        return x + damped_step(np.diag(slope**2), slope * np.arctan(x), damping, 0)

    def cost(x):
        return np.arctan(x[0]) ** 2

    assert abs(minimise(np.array([2.0]), cost, step, 30)) < 1e-6
    assert abs(minimise(np.array([2.0]), cost, step, 3, damping=0)) > 100
