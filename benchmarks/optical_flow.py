"""The error and the time of both flow methods, compared with OpenCV's and scikit-image's.

    python benchmarks/optical_flow.py [PAIRS=24]

The frames are rendered, so their true flow is known. An error is the mean distance from it, in
pixels, at each of three speeds. A ratio of errors is ours over the peer's, so lower is better.
"""

import sys

import common
import cv2
import jax
import numpy as np
from skimage.registration import optical_flow_tvl1

from tests.known_motion import render_frame_pair
from video_jax.motion.descriptors import FRAME_SIZE
from video_jax.motion.flow import compute_dense_flow
from video_jax.motion.images import resize_bilinear
from video_jax.motion.tvl1 import compute_tvl1_flow

SPEEDS = 1, 3, 8


@jax.jit
def estimate_dense_flow(previous, current):
    frames = jax.numpy.stack([previous, current], axis=1).astype("f4")
    return resize_bilinear(compute_dense_flow(frames).flow, previous.shape[1:]).swapaxes(0, 1)


@jax.jit
def estimate_tvl1_flow(previous, current):
    return compute_tvl1_flow(previous.astype("f4"), current.astype("f4")).swapaxes(0, 1)


def map_over_pairs(method):
    return lambda previous, current: np.stack(list(map(method, previous, current)))


def wrap_opencv(method):
    return map_over_pairs(
        lambda previous, current: method.calc(previous, current, None).transpose(2, 0, 1)
    )


def main(pairs=24):
    sets = [
        [np.stack(arrays) for arrays in zip(*rendered, strict=True)]
        for speed in SPEEDS
        for rendered in [
            [render_frame_pair(1000 + seed, FRAME_SIZE, speed) for seed in range(pairs)]
        ]
    ]
    methods = {
        "ours": estimate_dense_flow,
        "OpenCV's DIS, fast": wrap_opencv(
            cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        ),
        "our TV-L1": estimate_tvl1_flow,
        "OpenCV's TV-L1": wrap_opencv(cv2.optflow.DualTVL1OpticalFlow_create()),
        "scikit-image's TV-L1": map_over_pairs(lambda *pair: optical_flow_tvl1(*pair)[::-1]),
        "no motion": lambda previous, current: 0,
    }
    rows, errors = [("", *(f"error at {speed} px" for speed in SPEEDS), "ms a pair")], {}
    for name, method in methods.items():
        errors[name] = [
            float(np.linalg.norm(method(previous, current) - true_flow, axis=1).mean())
            for previous, current, true_flow in sets
        ]
        seconds = common.time_job(lambda method=method: np.asarray(method(*sets[1][:2])))
        rows.append((name, *errors[name], 1000 * seconds / pairs))
    mean = {name: np.mean(values) for name, values in errors.items()}
    best_tvl1 = min(mean["OpenCV's TV-L1"], mean["scikit-image's TV-L1"])
    ratios = {
        "error_to_dis": mean["ours"] / mean["OpenCV's DIS, fast"],
        "error_to_tvl1": mean["our TV-L1"] / best_tvl1,
    }
    common.print_results(rows, ratios)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
