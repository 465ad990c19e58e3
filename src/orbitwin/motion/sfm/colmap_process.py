"""Structure from motion by pycolmap. It runs as a process of its own, in a scratch folder."""

import numpy as np
import pycolmap

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import compose
from orbitwin.motion.sfm.audit import misplaced
from orbitwin.motion.sfm.problem import USUAL_FOCAL_RATIO, Problem, Solution
from orbitwin.runtime.processes import report_step, serve
from orbitwin.runtime.threads import WORKERS, in_parallel

_DATABASE = "database.db"
_MIN_POINTS_SEEN = 20


def solve(problem: Problem) -> Solution:
    pycolmap.logging.minloglevel = 2
    pycolmap.logging.logtostderr = True
    pycolmap.set_random_seed(problem.seed)
    _fill_database(problem)
    solution = None if problem.mappers == "incremental" else _largest(_map_globally(problem))
    if solution is not None and misplaced(problem, solution):
        solution = Solution.given([]) if problem.mappers == "global" else None
    if solution is None:
        solution = _largest(_map_incrementally(problem))
        solution = solution.without(misplaced(problem, solution))
    return solution


def _fill_database(problem: Problem) -> None:
    cameras = {}
    with pycolmap.Database.open(_DATABASE) as database:
        for view, (lens, size) in enumerate(zip(problem.lenses + 1, problem.sizes, strict=True)):
            sensor = pycolmap.sensor_t(pycolmap.SensorType.CAMERA, lens)
            if lens not in cameras:
                focal = problem.focals[view] or USUAL_FOCAL_RATIO * np.hypot(*size)
                camera = pycolmap.Camera.create_from_model_name(lens, "SIMPLE_RADIAL", focal, *size)
                camera.has_prior_focal_length = bool(problem.focals[view])
                database.write_camera(camera, use_camera_id=True)
                rig = pycolmap.Rig(rig_id=lens)
                rig.add_ref_sensor(sensor)
                database.write_rig(rig, use_rig_id=True)
                cameras[lens] = camera
            image = pycolmap.Image(name=f"{view:06}", camera_id=lens, image_id=view + 1)
            database.write_image(image, use_image_id=True)
            frame = pycolmap.Frame(frame_id=view + 1, rig_id=lens)
            frame.add_data_id(image.data_id)
            database.write_frame(frame, use_frame_id=True)
            database.write_keypoints(view + 1, problem.keypoints[view])

        options = pycolmap.TwoViewGeometryOptions()
        options.ransac.max_error = 3.0
        options.ransac.max_num_trials = 150 if problem.mappers == "global" else 1000
        options.ransac.min_num_trials = 30
        options.ransac.random_seed = problem.seed

        def verify(pair: int) -> pycolmap.TwoViewGeometry:
            i, j = problem.pairs[pair]
            return pycolmap.estimate_two_view_geometry(
                cameras[problem.lenses[i] + 1],
                problem.keypoints[i],
                cameras[problem.lenses[j] + 1],
                problem.keypoints[j],
                problem.matches[pair],
                options,
            )

        for pair, geometry in enumerate(in_parallel(verify, range(len(problem.pairs)))):
            i, j = problem.pairs[pair] + 1
            database.write_matches(i, j, problem.matches[pair])
            database.write_two_view_geometry(i, j, geometry)
            report_step("checking matches", len(problem.pairs))


def _map_globally(problem: Problem) -> list[pycolmap.Reconstruction]:
    pycolmap.calibrate_view_graph(
        _DATABASE, pycolmap.ViewGraphCalibrationOptions(random_seed=problem.seed)
    )
    options = pycolmap.GlobalPipelineOptions(random_seed=problem.seed, num_threads=WORKERS)
    options.multiple_models = False
    options.mapper.keep_max_num_tracks = (50 if problem.mappers == "global" else 100) * len(
        problem.sizes
    )
    options.mapper.ba_num_iterations = 2
    options.mapper.bundle_adjustment.ceres.solver_options.max_num_iterations = 30
    options.mapper.skip_retriangulation = True
    return list(pycolmap.global_mapping(_DATABASE, ".", ".", options).values())


def _map_incrementally(problem: Problem) -> list[pycolmap.Reconstruction]:
    options = pycolmap.IncrementalPipelineOptions(random_seed=problem.seed, num_threads=WORKERS)
    options.extract_colors = False
    options.min_model_size = 5
    options.max_num_models = 4
    options.init_num_trials = 40
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.5
    options.ba_global_max_refinements = 2
    options.ba_global_function_tolerance = 1e-5
    options.ba_local_max_refinements = 1
    options.ba_local_max_num_iterations = 10
    options.mapper.abs_pose_min_num_inliers = _MIN_POINTS_SEEN
    options.mapper.init_min_tri_angle = 8
    models = pycolmap.incremental_mapping(
        _DATABASE,
        ".",
        ".",
        options,
        next_image_callback=lambda: report_step("placing cameras", len(problem.sizes)),
    )
    return list(models.values())


def _largest(models: list[pycolmap.Reconstruction]) -> Solution:
    model = max(models, key=lambda model: model.num_reg_images(), default=None)
    if model is None or model.num_points3D() == 0:
        return Solution.given([])
    numbers = {name: number for number, name in enumerate(model.points3D)}
    placed, cameras, rows = [], [], []
    for image_id in sorted(model.reg_image_ids()):
        image = model.image(image_id)
        if image.num_points3D < _MIN_POINTS_SEEN:
            continue
        focal, cx, cy, k1 = image.camera.params
        pose = image.cam_from_world().inverse()
        placed.append(image_id - 1)
        rows += [
            (numbers[point.point3D_id], image_id - 1, *point.xy)
            for point in image.get_observation_points2D()
        ]
        cameras.append(
            Camera(
                compose(pose.rotation.matrix(), pose.translation),
                np.array([focal, focal]),
                np.array([cx, cy]),
                np.array([k1, 0.0]),
                np.array([image.camera.width, image.camera.height]),
            )
        )
    model.update_point_3d_errors()
    points = np.array([point.xyz for point in model.points3D.values()])
    observations, pixels = np.hsplit(np.reshape(rows, (-1, 4)), 2)
    error = model.compute_mean_reprojection_error()
    return Solution(np.array(placed, int), cameras, points, observations.astype(int), pixels, error)


if __name__ == "__main__":
    serve(solve, Problem)
