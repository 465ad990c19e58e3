"""Incremental structure from motion by pycolmap, which trusts the view graph step by step.

The backbone is mapped first. Any other pair joins only if its relative rotation agrees with that
model, which is to say round the cycle that it closes. Those pairs then close the loops and
register the remaining views.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pycolmap

from orbitwin.geometry.transforms import compose
from orbitwin.motion.sfm.audit import find_contradicted, find_detached
from orbitwin.motion.sfm.problem import Solution
from orbitwin.motion.sfm.view_graph import MIN_MATCHES, Pair, ViewGraph
from orbitwin.runtime.processes import report_step
from orbitwin.runtime.threads import WORKERS

_MIN_POINTS_SEEN = 20
# A pair's rotation may differ from the model's by noise, and by drift for each step of the backbone
# between its views. A twin view is off by more.
_NOISE_DEG, _DRIFT_DEG, _MOST_DEG = 6, 1.5, 25
# A model agrees with a pair if it fits this share of what the pair's own pose does, which may be
# the wrong one of a plane's two.
_FITTING_PX, _FITTING_SHARE = 3, 0.7
_LOOP_GAP = 0.05  # of the picture's diagonal: how far drift may have split a point in two
# How lost views are registered, the safest way first: by pairs within so many steps of the
# backbone, and by so many points. After a wide step few points are seen three times, and fewer
# must do; but a wrong pose may then fit.
Ways = tuple[tuple[float, int], ...]
BY_MANY_POINTS: Ways = (2, _MIN_POINTS_SEEN), (4, _MIN_POINTS_SEEN), (np.inf, _MIN_POINTS_SEEN)
BY_FEW_POINTS: Ways = (2, _MIN_POINTS_SEEN), (1, 10), (2, 10)
_MOST_ROUNDS = 8  # of registering and closing loops
_POSE_MATCHES = 100  # enough for a rough relative pose


class Mapper:
    def __init__(self, graph: ViewGraph, ways: Ways = BY_MANY_POINTS) -> None:
        pycolmap.logging.minloglevel, pycolmap.logging.logtostderr = 2, True
        pycolmap.set_random_seed(graph.seed)
        self.graph, self._ways, self._options = graph, ways, _options(graph.seed)
        self._models = pycolmap.ReconstructionManager()
        self._disagreement: dict[Pair, float] = {}  # degrees

    def start(self, pairs: Iterable[Pair]) -> Solution:
        """A new model from these pairs, grown by all that agree with it."""
        found = pycolmap.ReconstructionManager()
        pipeline = self._pipeline(pairs, found)
        pipeline.run()
        models = sorted(map(found.get, range(found.size())), key=lambda m: -m.num_reg_images())
        if not models:
            return Solution.given([])
        self._model, self._disagreement = models[0], {}
        for model in models[1:]:
            self._check_pairs(model)
        return self.grow()

    def restart_globally(self) -> Solution:
        """By rotation averaging and global positioning on the trusted pairs. Across wide steps no
        point may be seen three times, which only registering a view by itself needs."""
        options = pycolmap.GlobalPipelineOptions(random_seed=self.graph.seed, num_threads=WORKERS)
        options.multiple_models, options.mapper.skip_retriangulation = False, True
        options.mapper.keep_max_num_tracks = 300 * len(self.graph.cameras)
        options.mapper.ba_num_iterations = 2
        options.mapper.bundle_adjustment.ceres.solver_options.max_num_iterations = 30
        found = pycolmap.ReconstructionManager()
        with self._database(self._trusted_pairs(np.inf), with_poses=True) as database:
            pycolmap.GlobalPipeline(options, database, found).run()
        if not found.size():
            return Solution.given([])
        self._model = found.get(0)
        return self.grow()

    def grow(self) -> Solution:
        """Takes in the graph's pairs, also those that were added since the start."""
        model = self._model
        self._close_loops()
        for _ in range(_MOST_ROUNDS):
            if model.num_reg_images() == len(self.graph.cameras) or not any(
                self._register(*way) for way in self._ways
            ):
                break
            self._close_loops()
        solution = self._solution()
        if len(solution.placed):
            agreeing = {pair: off < _MOST_DEG for pair, off in self._disagreement.items()}
            solution = solution.without(find_contradicted(solution, self.graph.tree(), agreeing))
            solution = solution.without(find_detached(solution))
        for image_id in set(model.reg_image_ids()) - set(solution.placed + 1):
            model.deregister_frame(image_id)  # so that more matches may place it again
        return solution

    def _register(self, reach: float, least_points: int) -> bool:
        size, options = self._model.num_reg_images(), self._options.get_mapper()
        options.abs_pose_min_num_inliers = least_points
        options.abs_pose_max_error *= least_points / _MIN_POINTS_SEEN  # the fewer, the closer
        pipeline = self._pipeline(self._trusted_pairs(reach), self._models)
        mapper = pycolmap.IncrementalMapper(pipeline.database_cache)
        pipeline.reconstruct_sub_model(mapper, options, self._model)
        mapper.end_reconstruction(False)
        return bool(self._model.num_reg_images() > size)

    def _trusted_pairs(self, reach: float) -> list[Pair]:
        """Those that agree with a model, and unchecked ones within `reach` along the backbone."""
        hops, off = self.graph.hops(), self._disagreement
        tolerances = np.minimum(_NOISE_DEG + _DRIFT_DEG * hops, _MOST_DEG)
        return [
            p
            for p in self.graph.inliers
            if (off[p] < tolerances[p] if p in off else hops[p] <= reach)
        ]

    def _close_loops(self) -> None:
        self._check_pairs(self._model)
        options, pipeline = self._options, self._pipeline(self._trusted_pairs(0), self._models)
        mapper = pycolmap.IncrementalMapper(pipeline.database_cache)
        mapper.begin_reconstruction(self._model)
        loose, adjustment = options.get_triangulation(), options.get_global_bundle_adjustment()
        adjustment.ceres.loss_function_type = pycolmap.LossFunctionType.SOFT_L1
        loose.merge_max_reproj_error = _LOOP_GAP * np.hypot(*self.graph.cameras[0].size)
        for triangulation in loose, options.get_triangulation():
            for image_id in self._model.reg_image_ids():
                mapper.triangulate_image(triangulation, image_id)
            mapper.iterative_global_refinement(
                1, 0, options.get_mapper(), adjustment, triangulation
            )
        mapper.end_reconstruction(False)

    def _check_pairs(self, model: pycolmap.Reconstruction) -> None:
        options = pycolmap.RANSACOptions(
            max_error=_FITTING_PX, min_num_trials=20, max_num_trials=100
        )
        options.random_seed, placed = self.graph.seed, {k - 1 for k in model.reg_image_ids()}
        for pair, matches in self.graph.inliers.items():
            if not placed.issuperset(pair):
                continue
            a, b = (model.image(view + 1) for view in pair)
            in_a, in_b = self.graph.pixels(pair, matches[:: len(matches) // _POSE_MATCHES + 1])
            b_from_a = b.cam_from_world() * a.cam_from_world().inverse()
            squared = pycolmap.compute_squared_sampson_error(
                a.camera.cam_from_img(in_a),
                b.camera.cam_from_img(in_b),
                pycolmap.essential_matrix_from_pose(b_from_a),
            )
            fitting, off = np.sum(np.sqrt(squared) * a.camera.focal_length < _FITTING_PX), 0.0
            if fitting < _FITTING_SHARE * len(in_a):
                fit = pycolmap.estimate_relative_pose(a.camera, in_a, b.camera, in_b, options)
                if fit and fitting < _FITTING_SHARE * fit["num_inliers"]:
                    off = b_from_a.rotation.angle_to(fit["cam2_from_cam1"].rotation)
            self._disagreement[pair] = np.degrees(off)

    def _pipeline(
        self, pairs: Iterable[Pair], models: pycolmap.ReconstructionManager
    ) -> pycolmap.IncrementalPipeline:
        with self._database(pairs) as database:
            pipeline = pycolmap.IncrementalPipeline(self._options, database, models)
        pipeline.add_callback(
            pycolmap.IncrementalPipelineCallback.NEXT_IMAGE_REG_CALLBACK,
            lambda: report_step("placing cameras", len(self.graph.cameras)),
        )
        return pipeline

    @contextmanager
    def _database(self, pairs: Iterable[Pair], with_poses: bool = False) -> Iterator[Any]:
        graph, options = self.graph, pycolmap.TwoViewGeometryOptions(compute_relative_pose=True)
        options.ransac.random_seed, options.ransac.max_num_trials = graph.seed, 300
        with pycolmap.Database.open(":memory:") as database:
            for view, (lens, guess) in enumerate(zip(graph.lenses + 1, graph.cameras, strict=True)):
                if not database.exists_camera(lens):
                    camera = pycolmap.Camera.create_from_model_name(
                        lens, "SIMPLE_RADIAL", guess.focal[0], *guess.size
                    )
                    if with_poses and self._model.exists_camera(lens):
                        camera.params = self._model.camera(lens).params
                    camera.has_prior_focal_length = True
                    database.write_camera(camera, use_camera_id=True)
                image = pycolmap.Image(name=f"{view:06}", camera_id=lens, image_id=view + 1)
                database.write_image(image, use_image_id=True)
                database.write_keypoints(view + 1, graph.keypoints[view])
            for i, j in pairs:
                geometry = pycolmap.TwoViewGeometry(
                    config=pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED,
                    inlier_matches=graph.inliers[i, j],
                )
                if with_poses:
                    a, b = (database.read_image(view + 1).camera_id for view in (i, j))
                    geometry = pycolmap.estimate_calibrated_two_view_geometry(
                        *(database.read_camera(a), graph.keypoints[i]),
                        *(database.read_camera(b), graph.keypoints[j]),
                        graph.inliers[i, j],
                        options,
                    )
                database.write_two_view_geometry(i + 1, j + 1, geometry)
            yield database

    def _solution(self) -> Solution:
        model, placed, cameras, rows = self._model, [], [], []
        numbers = {name: number for number, name in enumerate(model.points3D)}
        for image in map(model.image, sorted(model.reg_image_ids())):
            view, pose = image.image_id - 1, image.cam_from_world().inverse()
            if image.num_points3D < _MIN_POINTS_SEEN:
                continue
            focal, _, _, k1 = image.camera.params
            placed.append(view)
            rows += [(numbers[p.point3D_id], view, *p.xy) for p in image.get_observation_points2D()]
            cameras.append(
                replace(
                    self.graph.cameras[view],
                    world_from_camera=compose(pose.rotation.matrix(), pose.translation),
                    focal=np.full(2, focal),
                    radial=np.array([k1, 0.0]),
                )
            )
        if not placed:
            return Solution.given([])
        model.update_point_3d_errors()
        points = np.array([point.xyz for point in model.points3D.values()])
        observations, pixels = np.hsplit(np.array(rows), 2)
        error = model.compute_mean_reprojection_error()
        return Solution(np.array(placed), cameras, points, observations.astype(int), pixels, error)


def _options(seed: int) -> pycolmap.IncrementalPipelineOptions:
    options = pycolmap.IncrementalPipelineOptions(random_seed=seed, num_threads=WORKERS)
    options.extract_colors, options.load_all_images = False, True
    options.min_num_matches = MIN_MATCHES
    options.min_model_size = 5
    options.max_num_models = 4
    options.init_num_trials = 40
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.5
    options.ba_global_max_refinements = 2
    options.ba_global_max_num_iterations = 25
    options.ba_global_function_tolerance = 1e-4
    options.ba_local_max_refinements = 1
    options.ba_local_max_num_iterations = 10
    options.ba_local_function_tolerance = 1e-3
    options.mapper.abs_pose_min_num_inliers = _MIN_POINTS_SEEN
    options.mapper.init_min_tri_angle = 8
    return options
