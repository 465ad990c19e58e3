"""Key frames as the later stages want them: free of lens distortion, cut and scaled."""

import cv2
import numpy as np

from orbitwin.geometry.camera import Camera

SIZE_STEP = 8  # so that a picture halves evenly three times


def window(camera: Camera, low: np.ndarray, high: np.ndarray, scale: float) -> Camera:
    """A pinhole camera for the pixels from `low` to `high`, at `scale`."""
    scaled = camera.resized(scale)
    size = np.maximum(np.round((high - low) * scale / SIZE_STEP), 2).astype(int) * SIZE_STEP
    size = np.minimum(size, np.maximum(scaled.size // SIZE_STEP, 1) * SIZE_STEP)
    corner = np.clip(np.round((low + high) * scale / 2 - size / 2), 0, scaled.size - size)
    return scaled.pinhole_window(corner, size)


def resampled(image: np.ndarray, camera: Camera, pinhole: Camera) -> np.ndarray:
    """The picture that `pinhole` takes from the same spot."""
    camera = camera.resized(min(pinhole.focal[0] / camera.focal[0], 1))
    image = cv2.resize(image, camera.size, interpolation=cv2.INTER_AREA)
    x, y = (cv2.fisheye if camera.is_fisheye else cv2).initUndistortRectifyMap(
        camera.index_matrix,
        camera.distortion,
        np.eye(3),
        pinhole.index_matrix,
        pinhole.size,
        cv2.CV_32FC1,
    )
    return cv2.remap(image, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def shrunk(image: np.ndarray, factor: int) -> np.ndarray:
    size = image.shape[1] // factor, image.shape[0] // factor
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def enlarged(image: np.ndarray, factor: int) -> np.ndarray:
    return image.repeat(factor, 0).repeat(factor, 1)


def filled(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`sums / weights` [H, W, C] where the weight is 1 or more, and a smooth fill elsewhere."""
    weights = weights.reshape(*sums.shape[:2], 1)
    height, width = sums.shape[:2]
    if max(height, width) == 1:
        return sums / np.maximum(weights, 1e-12)
    half = (width + 1) // 2, (height + 1) // 2
    both = 4 * cv2.resize(np.dstack([sums, weights]), half, interpolation=cv2.INTER_AREA)
    coarse = cv2.resize(filled(both[..., :-1], both[..., -1]), (width, height)).reshape(sums.shape)
    return (sums + coarse * np.maximum(1 - weights, 0)) / np.maximum(weights, 1)


def stretched(mask: np.ndarray, camera: Camera) -> np.ndarray:
    """A mask of `camera`'s frame, from any size to the frame's."""
    return cv2.resize(mask * np.uint8(255), camera.size) > 127


def mask_for(mask: np.ndarray, camera: Camera, pinhole: Camera, share: float = 0.25) -> np.ndarray:
    """The pixels of `pinhole` that a mask of `camera`'s frame, at any size, fills to a `share`."""
    if not mask.any():
        return np.zeros(pinhole.shape, bool)
    return resampled(stretched(mask, camera) * np.uint8(255), camera, pinhole) > 256 * share


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[V]: intersection over union, of masks [V, H, W]."""
    return (first & second).sum((1, 2)) / np.maximum((first | second).sum((1, 2)), 1)


def sample_bilinear(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """[..., C] at `pixels` [..., 2]. OpenCV takes at most 32,767 points in a row."""
    count = pixels.size // 2
    rows = np.resize((pixels - 0.5).astype(np.float32), (count // 1024 + 1, 1024, 2))
    found = cv2.remap(image, rows, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    found = found.reshape(rows.size // 2, -1)
    return found[:count].reshape(*pixels.shape[:-1], found.shape[1])


def inland(inside: np.ndarray) -> np.ndarray:
    """Each pixel's distance from the nearest one that is not `inside`."""
    return cv2.distanceTransform(inside.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
