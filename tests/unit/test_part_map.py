"""The report's pictures of the parts and of the guessed surface."""

from dataclasses import replace

import cabinet

from orbitwin.io.part_map import draw_part_maps


def test_an_unseen_underside_is_striped_and_shows_from_below():
    model = cabinet.build_model()
    seen = model.mesh.vertices[:, 2] > 0
    pictures = draw_part_maps(replace(model, mesh=replace(model.mesh, seen=seen)), 0, 240)
    whole = draw_part_maps(replace(model, mesh=replace(model.mesh, seen=seen | True)), 0, 240)
    above, _, below, _ = ((a != b).any(2).sum() for a, b in zip(pictures, whole, strict=True))
    assert below > 1.5 * above > 0
