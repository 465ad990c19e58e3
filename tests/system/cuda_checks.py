"""The CUDA kernels, on a card or in Numba's simulator.

The simulator must be chosen before Numba is imported, so `test_gpu.py` starts a process for this.
"""

import copy
import sys
from dataclasses import replace

import numba
import numpy as np
import pytest
from fields import assert_close, bumpy_balls, random_rays, variable

from orbitwin.sdf import cuda, descent, reference
from orbitwin.sdf.grid import Adam

SIMULATED = numba.config.ENABLE_CUDASIM
# As errors, Numba's performance warnings fail the checks.
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=SIMULATED)
def one_thread_at_a_time(monkeypatch):
    """Simulated threads are Python threads, and spend minutes queueing for the atomics' lock."""
    monkeypatch.setattr(cuda, "_BLOCK", 1)
    monkeypatch.setattr(cuda, "_LEAST_BLOCKS", 1)
    sys.setswitchinterval(1e-4)


def make_problem(is_whole=False):
    """Unless it `is_whole`, with only as many rays and cells as the simulator can take."""
    rng = np.random.default_rng(0)
    field, near = bumpy_balls(rng, 2)
    if not is_whole:
        near = replace(near, cells=near.cells[::61].copy(), inner=near.inner[::43].copy())
    least = rng.uniform(-2, 2, 60)
    constraints = np.c_[rng.uniform(2, 24, (60, 3)), least, least + rng.choice([1, np.inf], 60)]
    balloons = rng.uniform(0, 0.05, len(near.inner)).astype(np.float32)
    rays = random_rays(rng, field)
    evidence = descent.Evidence(rays, field.bounds, near, balloons, np.float32(constraints))
    gains = Adam.over(rng.uniform(0.8, 1.2, (2, 4)).astype(np.float32), 1.0)
    parameters = descent.Parameters.over(field.values, near, gains)
    parameters.view_colour.values[:] = rng.normal(0, 0.05, parameters.view_colour.values.shape)
    batch = rays.order if is_whole else rays.order[[5, 6, 10, 22, 25, 29]]
    step = descent.Step(batch, 0.5, 1.3, 0.4, 0.2, (0.3, 0.2, 0.1), (0.2, 0.03, 0.03, 0.03))
    return parameters, evidence, step


def test_loss_and_gradients_are_the_references():
    parameters, evidence, step = make_problem(is_whole=not SIMULATED)
    field, view_colour = cuda.DeviceAdam(parameters.field), cuda.DeviceAdam(parameters.view_colour)
    fused, gain_gradient = cuda.DeviceLoss(evidence, [step]).add_gradients(
        0, field, view_colour, parameters.gains.values
    )

    variables = [
        variable(adam.values)
        for adam in (parameters.field, parameters.view_colour, parameters.gains)
    ]
    loss = reference.step_loss(*variables, evidence, step)
    loss.backward()

    assert fused.copy_to_host().sum() == pytest.approx(loss.item(), rel=1e-4)
    assert_close(field.gradient.copy_to_host(), variables[0])
    assert_close(view_colour.gradient.copy_to_host(), variables[1])
    assert_close(gain_gradient.copy_to_host(), variables[2])


def test_two_steps_end_where_the_cpu_ends():
    parameters, evidence, step = make_problem()
    on_cpu, on_gpu = copy.deepcopy(parameters), copy.deepcopy(parameters)
    steps = [step, replace(step, batch=step.batch[1:] + 1)]
    expected = descent.descend(on_cpu, evidence, steps)
    assert cuda.descend(on_gpu, evidence, steps) == pytest.approx(expected, rel=1e-4)
    for name in "field", "view_colour", "gains":
        start, cpu, gpu = (getattr(adam, name) for adam in (parameters, on_cpu, on_gpu))
        assert np.abs(cpu.values - start.values).max() > 1e-3
        np.testing.assert_allclose(gpu.values, cpu.values, atol=2e-4)
        np.testing.assert_allclose(gpu.moments, cpu.moments, rtol=1e-2, atol=1e-3)


def test_a_step_needs_no_point_constraints_and_no_cells():
    parameters, evidence, step = make_problem()
    bare = replace(
        evidence,
        band=replace(evidence.band, inner=evidence.band.inner[:0]),
        balloons=evidence.balloons[:0],
        constraints=evidence.constraints[:0],
    )
    expected = descent.descend(copy.deepcopy(parameters), bare, [step])
    assert cuda.descend(copy.deepcopy(parameters), bare, [step]) == pytest.approx(expected, 1e-4)
