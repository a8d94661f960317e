"""A two-stream detector as someone would script it with OpenCV and PyTorch. It is only timed.

    python benchmarks/torch_opencv.py VIDEO DINOV2_WEIGHTS [keyframes]

It takes our frame sizes and rates, with DIS flow and a simpler description of it. DINOv2 runs at
every step, or with `keyframes` at those that our rule picks. Unused frames are not converted.
"""

import sys

import common  # noqa: F401 (it makes the tests importable)
import cv2
import numpy as np
import safetensors.torch
import torch
from torch_woad import Online

from tests.torch_networks import compute_dinov2_view
from video_jax.features.extractors.keyframe_rule import KeyframeRule

ANGLES = np.arange(8, dtype=np.float32) * np.pi / 4
DIRECTIONS = np.stack([np.cos(ANGLES), np.sin(ANGLES)])


def read_frames(video, rate):
    capture, index = cv2.VideoCapture(video), 0
    stride = round(capture.get(cv2.CAP_PROP_FPS) / rate)
    while capture.grab():
        if (index := index + 1) % stride == 0:
            yield cv2.resize(capture.retrieve()[1], (160, 120), interpolation=cv2.INTER_AREA)


@torch.inference_mode()
def main(video, weights_file, keyframes=""):
    weights, rule = safetensors.torch.load_file(weights_file), KeyframeRule(5.0)
    dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    model, previous, motion = Online(768 + 128, 128, 64, compact=True), None, []
    state = model.initial_state()
    for index, frame in enumerate(read_frames(video, 15)):
        grey = cv2.cvtColor(cv2.resize(frame, (128, 96)), cv2.COLOR_BGR2GRAY)
        flow = dis.calc(grey if previous is None else previous, grey, None)[::4, ::4]
        projections = ((flow - np.median(flow, axis=(0, 1))) @ DIRECTIONS).clip(0)
        previous = grey
        motion = [*motion[-2:], projections.reshape(4, 6, 4, 8, 8).mean(axis=(1, 3))]
        if index % 3 == 2:
            image = cv2.cvtColor(cv2.resize(frame, (154, 112)), cv2.COLOR_BGR2RGB)
            if not keyframes or rule.accept_frame(image):
                appearance = compute_dinov2_view(weights, image[None])[0]
            motion_features = torch.as_tensor(np.log1p(np.mean(motion, axis=0)).reshape(1, -1))
            state, action, _ = model(state, torch.cat([motion_features, appearance], dim=1))
            if action[0, 1:].max() > 0.5:
                print(index)


if __name__ == "__main__":
    main(*sys.argv[1:])
