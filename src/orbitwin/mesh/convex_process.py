"""The only module that imports CoACD. Like COLMAP, it brings its own OpenMP, and runs apart."""

import coacd

from orbitwin.geometry.triangles import Triangles
from orbitwin.runtime.processes import serve

_MOST_PIECES = 24


def decompose(solid: Triangles) -> list[Triangles]:
    coacd.set_log_level("off")
    pieces = coacd.run_coacd(
        coacd.Mesh(solid.vertices, solid.faces),
        threshold=0.04,
        max_convex_hull=_MOST_PIECES,
        preprocess_mode="off",
        resolution=600,
        mcts_nodes=8,
        mcts_iterations=24,
        mcts_max_depth=2,
        seed=0,
    )
    return [Triangles(*piece) for piece in pieces]


if __name__ == "__main__":
    serve(decompose, Triangles)
