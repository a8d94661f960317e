"""Encoding appearance only at keyframes, beside doing so at every step.

The video is generated: a minute of 720p from a fixed, noisy camera, with something crossing a
fifth of the time. announcements.py measures what the gate does to accuracy.
"""

import itertools
import tempfile
from pathlib import Path

import common
import inputs

from video_jax.media.decode import VideoReader
from video_jax.media.write import write_video
from woad_jax import Detector, detect_events


def main():
    run = inputs.make_untrained_video_run()
    detectors = {"ungated": Detector(run, gate=False), "gated": Detector(run)}
    with tempfile.TemporaryDirectory() as directory:
        write_video(
            segment := Path(directory, "piece.mp4"),
            inputs.generate_static_frames((1280, 720)),
            30,
            crf="26",
        )
        video = inputs.repeat_video(segment, Path(directory, "video.mp4"), 6, 10)
        with VideoReader(video) as reader:
            frames = [step.input for step in detectors["gated"].encoder.read_steps(reader)]

        def run_model(detector):
            state = detector.encoder.initial_state()
            for chunk in itertools.batched(frames, 16):
                for row in detector.encoder.encode([(state, chunk)], live=True)[0]:
                    detector.push(row, "camera")
            detector.flush("camera")

        model_only = common.time_jobs(
            {name: lambda d=d: run_model(d) for name, d in detectors.items()}, rounds=3
        )
        end_to_end = common.time_jobs(
            {name: lambda d=d: list(detect_events(d, [video])) for name, d in detectors.items()}, 3
        )
    rows = [
        ("seconds for a minute", "model", "file to events"),
        *((name, model_only[name], end_to_end[name]) for name in model_only),
    ]
    common.print_results(
        rows,
        {
            "ungated": model_only["ungated"] / model_only["gated"],
            "ungated_end_to_end": end_to_end["ungated"] / end_to_end["gated"],
        },
    )


if __name__ == "__main__":
    main()
