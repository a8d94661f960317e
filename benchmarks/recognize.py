"""End-to-end recognition time with keyframes, gate included, versus encoding every frame.

    WOAD_SHARED=... python benchmarks/recognize.py

Clips are J-HMDB's with WOAD_SHARED set, and otherwise generated. Nothing is cached. The classifier
has 400 classes and random weights, and is also timed with the word-vector plugin.
"""

import os
import tempfile
from pathlib import Path

import common
import inputs
import jax

from okfem_jax import load_config
from okfem_jax.extraction.keyframer import load_gate_keyframer
from okfem_jax.recognition.classifier import Classifier
from okfem_jax.recognition.inputs import ClipReader
from okfem_jax.recognition.networks import ClipNetwork


def make_job(clips, choice, word_size=0):
    config = load_config("okfem_folder", {"frames.choice": choice})
    reader = ClipReader(config, load_gate_keyframer(), cached=False)
    network = ClipNetwork("frozen", 400, 0.0, word_size)
    weights = network.init(
        jax.random.key(0),
        reader.read_clip(clips[0]).load_window(0)[None],
        method="predict_probabilities",
    )
    if word_size:
        weights["constants"]["words"] = jax.random.normal(jax.random.key(1), (400, word_size))
    classifier = Classifier(config, tuple(map(str, range(400))), network, weights, reader)
    return lambda: [classifier.recognize(clip) for clip in clips]


def main():
    with tempfile.TemporaryDirectory() as directory:
        if shared := os.environ.get("WOAD_SHARED"):
            clips = sorted(Path(shared).glob("data/videos/jhmdb/videos/*/*.mp4"))[::57]
        else:
            clips = [
                inputs.write_panning_video(Path(directory, "clip.mp4"), 1.2, (320, 240), 300_000)
            ] * 12
        jobs = {
            "keyframes": make_job(clips, "keyframes"),
            "with ITTS": make_job(clips, "keyframes", 300),
            "all_frames": make_job(clips, "all"),
        }
        times = common.time_jobs(jobs, rounds=3, summary=min)
    overhead = times["with ITTS"] / times["keyframes"] - 1
    rows = [("", "ms a clip"), *((name, 1e3 * time / len(clips)) for name, time in times.items())]
    common.print_results(
        rows, {"all_frames": times["all_frames"] / times["keyframes"]}, itts_adds=round(overhead, 3)
    )


if __name__ == "__main__":
    main()
