"""Each command on a typical input and on ten times as much: time, first output and peak memory.

    python benchmarks/scale.py [CASE...]

Everything is generated, and timed from start to exit with a warm compilation cache. The video is
240p from a fixed camera, with something crossing a fifth of the time, unless it says 4k.
`evaluate` and `prepare` use what `train` made, and `recognize` what `train_recognizer` made.
"""

import functools
import shutil
import sys
import tempfile
from pathlib import Path

import common
import inputs
import numpy as np

from video_jax.media.write import write_video
from woad_jax import config

THRESHOLD = "--threshold=0.001"  # makes the untrained model emit an event immediately

CASES = {  # the sizes, and their unit
    "detect": ((360, 3600), "s"),
    "detect_4k": ((1, 10), "s"),
    "detect_features": ((1800, 18000), "steps"),
    "keyframes": ((360, 3600), "s"),
    "keyframes_count": ((360, 3600), "s"),
    "keyframes_4k": ((1, 10), "s"),
    "summarize": ((120, 1200), "s"),
    "extract": ((30, 300), "s"),
    "train": ((200, 2000), "videos"),
    "evaluate": ((200, 2000), "videos"),
    "prepare": ((200, 2000), "videos"),
    "export": ((40, 400), "classes"),
    "train_recognizer": ((20, 200), "clips"),
    "recognize": ((20, 200), "clips"),
    "train_module": ((2, 20), "videos"),
}


class Commands:
    """A method for each case gives its arguments at a size."""

    def __init__(self, directory):
        self.directory, self.cache = directory, {}
        write_video(directory / "piece.mp4", inputs.generate_static_frames((320, 240)), 30)
        self.video_run = inputs.save_run(inputs.make_untrained_video_run(), self.make_dir())

    def make_dir(self):
        return Path(tempfile.mkdtemp(dir=self.directory))

    def create_video(self, seconds):
        return inputs.repeat_video(
            self.directory / "piece.mp4", self.make_dir() / "a.mp4", seconds // 10, 10
        )

    @functools.cached_property
    def second_of_4k(self):
        return inputs.write_panning_video(self.make_dir() / "a.mp4", 1, (3840, 2160), 20_000_000)

    def create_4k_video(self, seconds):
        return inputs.repeat_video(self.second_of_4k, self.make_dir() / "a.mp4", seconds, 1)

    def create_wide_run(self, classes):
        return inputs.save_run(
            inputs.make_untrained_run(config.compact(), 4096, classes), self.make_dir()
        )

    def create_copies(self, video_path, count, header, get_cell):
        """Return a data directory. Its paths are new, so nothing of it is cached."""
        root = self.make_dir()
        for index in range(count):
            shutil.copy(video_path, root / f"{index}.mp4")
        rows = [f"video,{header}", *(f"{index},{get_cell(index)}" for index in range(count))]
        (root / "labels.csv").write_text("\n".join(rows))
        return root

    def detect(self, seconds):
        return (
            "woad_jax.detect",
            self.create_video(seconds),
            f"--workdir={self.video_run}",
            THRESHOLD,
        )

    def detect_4k(self, seconds):
        return (
            "woad_jax.detect",
            self.create_4k_video(seconds),
            f"--workdir={self.video_run}",
            THRESHOLD,
        )

    def detect_features(self, steps):
        np.save(path := self.make_dir() / "a.npy", np.zeros((steps, 4096), np.float16))
        return "woad_jax.detect", path, f"--workdir={self.create_wide_run(400)}", THRESHOLD

    def keyframes(self, seconds):
        return "okfem_jax.keyframes", self.create_video(seconds), f"--out={self.make_dir()}"

    def keyframes_count(self, seconds):
        return *self.keyframes(seconds), "--count=10"

    def keyframes_4k(self, seconds):
        return ("okfem_jax.keyframes", self.create_4k_video(seconds), f"--out={self.make_dir()}")

    def summarize(self, seconds):
        return ("okfem_jax.summarize", self.create_video(seconds), f"--out={self.make_dir()}/a.mp4")

    def extract(self, seconds):
        return "woad_jax.extract", self.create_video(seconds), f"--out={self.make_dir()}"

    def train(self, videos):
        rng, root = np.random.default_rng(0), self.make_dir()
        (root / "features").mkdir()
        for index in range(videos):
            features = rng.standard_normal((rng.integers(20, 80), 128), np.float32)
            np.save(root / f"features/{index}.npy", features)
        rows = ["video,label", *(f"{index},c{index % 2}" for index in range(videos))]
        (root / "labels.csv").write_text("\n".join(rows))
        data = self.cache["features", videos] = ("--config=folder", f"--config.data.root={root}")
        run = self.cache["run", videos] = f"--workdir={self.make_dir()}"
        return "woad_jax.main", *data, run

    def evaluate(self, videos):
        return "woad_jax.evaluate", self.cache["run", videos]

    def prepare(self, videos):
        return ("woad_jax.prepare", *self.cache["features", videos], f"--out={self.make_dir()}")

    def export(self, classes):
        run = self.create_wide_run(classes)
        return "woad_jax.export", f"--workdir={run}", f"--out={run}/step.jaxexport"

    def train_recognizer(self, clips):
        clip = inputs.write_panning_video(self.make_dir() / "a.mp4", 1.2, (320, 240), 300_000)
        root = self.create_copies(clip, clips, "label", lambda index: f"c{index % 2}")
        run = f"--workdir={self.make_dir()}"
        self.cache["clips", clips] = root, run
        return "okfem_jax.main", "--config=okfem_folder", f"--config.data.root={root}", run

    def recognize(self, clips):
        return "okfem_jax.recognize", *self.cache["clips", clips]

    def train_module(self, videos):
        root = self.create_copies(self.create_video(30), videos, "time", lambda index: 5)
        data = "--config=okfem_keyframes", f"--config.data.root={root}"
        return "okfem_jax.main", *data, f"--workdir={self.make_dir()}"


def main(names):
    rows, growth = [("", "seconds", "first output", "peak GB")], {}
    with tempfile.TemporaryDirectory() as directory:
        commands = Commands(Path(directory))
        for name in names or CASES:
            (base_size, large_size), unit = CASES[name]
            arguments = getattr(commands, name)
            sizes = base_size, base_size, large_size  # the first run warms the cache
            usages = [common.measure_process("-m", *arguments(size)) for size in sizes]
            _, base_usage, large_usage = usages
            rows.append((f"{name}, {base_size} {unit}", *base_usage))
            rows.append((f"{name}, {large_size} {unit}", *large_usage))
            growth[name] = round(large_usage.seconds / base_usage.seconds, 1)
    rows.append(("--help", *common.measure_process("-m", "woad_jax.main", "--help")))
    common.print_results(rows, {}, time_at_ten_times=growth)


if __name__ == "__main__":
    main(sys.argv[1:])
