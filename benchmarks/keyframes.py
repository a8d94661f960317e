"""Keyframes of five minutes of 720p H.264, compared with PySceneDetect and with decoding alone.

    WOAD_SHARED=... python benchmarks/keyframes.py [ROUNDS=3] [DIRECTORY]

The videos are real, upscaled and re-encoded; DIRECTORY caches them. The fixed camera shows 12 s of
a room and then freezes its last frame for 48 s, five times, with generated sensor noise of 2, 5 or
0 grey levels. The busy video concatenates television and handheld clips.

Each job is a separate process, timed from start to exit with a warm compilation cache. Ours also
writes its full-size images; `scenedetect` only lists cuts.
"""

import itertools
import os
import sys
import tempfile
from pathlib import Path

import av
import common
import inputs
import numpy as np

from okfem_jax import cache_compilations, find_keyframes, load_keyframer

DATA = Path(os.environ["WOAD_SHARED"], "data")
SIZE = 1280, 720
SCENEDETECT = "import sys, scenedetect as s; s.detect(sys.argv[1], s.AdaptiveDetector())"
DECODE = """import sys, av
file = av.open(sys.argv[1]); file.streams.video[0].codec_context.thread_type = "AUTO"
for frame in file.decode(video=0): pass"""


def write_static_video(path, noise):
    def generate_frames():
        rng = np.random.default_rng(0)
        grain = np.round(rng.normal(0, noise, (3 * SIZE[1], 2 * SIZE[0]))).astype(np.int16)
        moving = itertools.islice(inputs.read_raw_frames([room]), 300, 660)
        for index in range(1800):
            if index < 360:
                clean = next(moving).reformat(*SIZE, "yuv420p").to_ndarray()
            left, top = rng.integers(SIZE)
            planes, luma = clean.copy(), clean[: SIZE[1]]
            planes[: SIZE[1]] = (luma + grain[top:, left:][: SIZE[1], : SIZE[0]]).clip(0, 255)
            yield av.VideoFrame.from_ndarray(planes, "yuv420p")

    room = min(DATA.glob("videos/rooms/videos/*.mp4"))
    segment_path = inputs.encode_video(
        path.with_suffix(".piece.mp4"), generate_frames(), SIZE, crf="23"
    )
    inputs.repeat_video(segment_path, path, 5, 60)


def write_busy_video(path):
    clips = sorted([*DATA.glob("videos/shots/videos/*"), *DATA.glob("summarization/*/videos/*")])
    inputs.encode_video(path, inputs.read_raw_frames(clips), SIZE, crf="23")


VIDEOS = {
    "fixed camera": lambda path: write_static_video(path, noise=2),
    "fixed camera, heavy noise": lambda path: write_static_video(path, noise=5),
    "fixed camera, no noise": lambda path: write_static_video(path, noise=0),
    "busy": write_busy_video,
}


def main(rounds, directory):
    cache_compilations()
    rows, ratios = [], {}
    for name, write in VIDEOS.items():
        if not (video := Path(directory, f"{name}.mp4")).exists():
            write(video)
        indices, skipped = common.find_keyframe_indices(video, load_keyframer())
        decoded = (
            common.find_keyframe_indices(video, load_keyframer(), False)[0] if skipped else indices
        )
        with tempfile.TemporaryDirectory() as output_directory:
            command = "-m", "okfem_jax.keyframes", video, f"--out={output_directory}"
            jobs = {
                "command": common.make_process_job(*command),
                "Python call": lambda video=video, output_directory=output_directory: (
                    find_keyframes(video, output_directory)
                ),
                "scenedetect": common.make_process_job("-c", SCENEDETECT, video),
                "decoding": common.make_process_job("-c", DECODE, video),
            }
            times = common.time_jobs(jobs, int(rounds))
        rows.append((name, *times.values(), 100 * skipped, str(np.array_equal(indices, decoded))))
        print(*rows[-1], file=sys.stderr)
        ratios[f"scenedetect, {name}"] = times["scenedetect"] / times["command"]
    common.print_results([("seconds", *jobs, "skipped, %", "same keyframes"), *rows], ratios)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(*sys.argv[1:], *[3, temporary][len(sys.argv) - 1 :])
