"""The bundled keyframe module's accuracy on real videos that it was not trained on.

    WOAD_SHARED=... python benchmarks/keyframe_quality.py SPLICED_DIRECTORY [SEED=0] [KEYFRAME_RUN]

Five tests: the shots of the spliced set's test videos; KTH's uncut videos; rendered pans; held-out
rendered examples; and generated events and nuisances overlaid on real video, compared with a tuned
frame difference and PySceneDetect.
"""

import collections
import itertools
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import common
import numpy as np
from PIL import Image, ImageEnhance

from okfem_jax import Boundary, Keyframe, load_keyframer
from okfem_jax.datasets import synthetic_scenes
from okfem_jax.extraction import pipeline
from okfem_jax.training.score_rendered import score_rendered
from video_jax.media.decode import VideoReader
from video_jax.media.write import write_video

VIDEOS = Path(os.environ["WOAD_SHARED"], "data/videos")
RATE, LENGTH, SIZE = 30, 240, (320, 240)
EVENTS = "enters", "starts moving", "dissolve"
NUISANCES = "flicker", "lighting", "noise", "shake", "recompression"
# The frames in which a keyframe counts: 1.5 s, or 3 s for a dissolve, and the selector's delay.
WINDOW = {"enters": 120, "starts moving": 120, "dissolve": 165}


def evaluate_shots(root, keyframer):
    """Compare keyframes with PySceneDetect's scene starts, and with as many uniform frames."""
    import scenedetect

    counts, exact, false_positives = (collections.defaultdict(list) for _ in range(3))
    for name, edges in json.loads((root / "shots.json").read_text()).items():
        if name.startswith("test"):
            with VideoReader(path := root / f"videos/{name}.mp4") as reader:
                items = list(pipeline.FileScan(reader, keyframer).iterate_results())
            keyframe_indices = [item.frame.number for item in items if isinstance(item, Keyframe)]
            scenes = scenedetect.detect(
                str(path), scenedetect.AdaptiveDetector(), start_in_scene=True
            )
            starts = [start.frame_num for start, _ in scenes]
            even = np.linspace(0, edges[-1], len(keyframe_indices), endpoint=False).round()
            for method, (frames, cuts) in {
                "ours": (
                    keyframe_indices,
                    [item.number for item in items if isinstance(item, Boundary)],
                ),
                "scenedetect": (starts, starts[1:]),
                "evenly spaced": (even, []),
            }.items():
                counts[method] += np.histogram(frames, edges)[0].tolist()
                exact[method] += [cut in cuts for cut in edges[1:-1]]
                false_positives[method] += [cut for cut in cuts if cut not in edges]
    for method, row in counts.items():
        print(
            f"Spliced, {method}: {np.mean(np.array(row) > 0):.1%} of {len(row)} shots have a"
            f" keyframe, {np.mean(row):.2f} on average and {max(row)} at most;"
            f" {np.mean(exact[method]):.1%} of {len(exact[method])} cuts are found to the frame,"
            f" with {len(false_positives[method])} others."
        )


def evaluate_kth(keyframer):
    listing, covered, inside = (VIDEOS / "kth/00sequences.txt").read_text(), [], []
    for path in (
        p
        for label in ("walking", "jogging", "running")
        for p in sorted(VIDEOS.glob(f"kth/videos/{label}/*"))
    ):
        line = re.search(path.stem.removesuffix("_uncomp") + r"\s+frames(.*)", listing)[1]
        detections = common.find_keyframe_indices(path, keyframer)[0] + 1  # the ranges count from 1
        hits = np.array(
            [
                (detections >= int(a)) & (detections <= int(b))
                for a, b in re.findall(r"(\d+)-(\d+)", line)
            ]
        )
        covered += hits.any(axis=1).tolist()
        inside += hits.any(axis=0)[1:].tolist()
    print(
        f"KTH: {sum(covered)} of {len(covered)} ranges have a keyframe;"
        f" {sum(inside)} of {len(inside)} later keyframes lie in one."
    )


def evaluate_motion(keyframer):
    """Correlate r(t) with the speed of rendered pans, over scenes not used in training."""
    rng, speeds, measured = np.random.default_rng(0), [], []
    for index in range(1000, 1040):
        steps = rng.uniform(0, 2, (16, 1)) * [np.cos(angle := rng.uniform(0, 7)), np.sin(angle)]
        views = (
            synthetic_scenes.render_view(
                synthetic_scenes.render_scene(index), synthetic_scenes.Camera(centre)
            )
            for centre in steps.cumsum(axis=0)
        )
        offsets = keyframer.module.encode(keyframer.weights, np.array(list(views))).offsets
        speeds.append(np.linalg.norm(steps[1:], axis=1))
        measured.append(np.linalg.norm(np.diff(offsets, axis=0), axis=-1).mean(axis=(1, 2)))
    within = np.median([np.corrcoef(*pair)[0, 1] for pair in zip(speeds, measured, strict=True)])
    across = np.corrcoef(np.ravel(speeds), np.ravel(measured))[0, 1]
    print(f"r(t) and speed correlate {within:.2f} in the median scene, {across:.2f} across scenes.")


def read_static_frames(path):
    """Return the video's six most static frames, with real sensor noise, as a ping-pong loop."""
    with VideoReader(path) as reader:
        frames = np.array([reader.to_rgb(frame, SIZE) for frame in reader.read_frames()])
    small = frames[:, ::4, ::4].astype(int)
    start = np.square(small[5:] - small[:-5]).mean(axis=(1, 2, 3)).argmin()
    return frames[start + np.array([0, 1, 2, 3, 4, 5, 4, 3, 2, 1])]


def generate_event(background, other, event, nuisance, onset, rng):
    patch_size, (x, y) = int(rng.integers(22, 40)), rng.integers(60, 170, 2)
    patch = Image.fromarray(other[0]).resize((patch_size, patch_size))  # a downscaled real frame
    drift, dimming_start = np.zeros(2), int(rng.integers(20, LENGTH - 40))
    for index in range(LENGTH):
        image, elapsed = Image.fromarray(background[index % len(background)]), max(index - onset, 0)
        if event == "enters":
            image.paste(patch, (min(3 * elapsed - patch_size, x), y))
        elif event == "starts moving":
            image.paste(patch, (x + min(2 * elapsed, 60), y))
        else:
            image = Image.blend(
                image, Image.fromarray(other[index % len(other)]), min(elapsed / 75, 1)
            )
        if nuisance == "flicker":
            image = ImageEnhance.Brightness(image).enhance(
                1 + 0.12 * np.sin(2.3 * index) + rng.normal(0, 0.03)
            )
        elif nuisance == "lighting":
            image = ImageEnhance.Brightness(image).enhance(
                1 - 0.35 * np.clip((index - dimming_start) / 20, 0, 1)
            )
        elif nuisance == "shake":
            drift = 0.8 * drift + rng.normal(0, 1.5, 2)
            image = Image.fromarray(np.pad(image, ((16, 16), (16, 16), (0, 0)), "reflect"))
            image = image.rotate(
                rng.normal(0, 0.15), Image.Resampling.BILINEAR, translate=tuple(drift)
            ).crop((16, 16, 336, 256))
        frame = np.asarray(image)
        yield (
            (frame + rng.integers(-25, 26, (*SIZE[::-1], 1), np.int16)).clip(0, 255).astype("u1")
            if nuisance == "noise"
            else frame
        )


def find_misses(detections, cases):
    return [
        not any(onset < frame <= onset + WINDOW[event] for frame in row)
        for row, (event, _, onset) in zip(detections, cases, strict=True)
    ]


def select_by_difference(videos, against_keyframe, pool, normalise, gap, threshold):
    """Process all videos as a batch. `pool` reduces over the cells of a 40x30 grey frame."""
    frames = videos[normalise]
    reference, last_index, masks = (
        frames[:, 0],
        np.full(len(frames), 0),
        [np.ones(len(frames), bool)],
    )
    for index in range(1, frames.shape[1]):
        difference = np.abs(frames[:, index] - reference)
        masks.append(keep := (pool(difference, axis=1) > threshold) & (index - last_index >= gap))
        reference = np.where(keep[:, None] | (not against_keyframe), frames[:, index], reference)
        last_index = np.where(keep, index, last_index)
    return [2 * np.flatnonzero(row) for row in np.array(masks).T]


def tune_threshold(detect, count, low, high):
    """Return the result of `detect` with the fewest keyframes that is still at least `count`."""
    for _ in range(9):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if sum(map(len, detect(middle))) >= count else (low, middle)
    return detect(low)


def run_scenedetect(paths, count):
    import scenedetect

    statistics = []
    for path in paths:
        manager = scenedetect.SceneManager(stats := scenedetect.StatsManager())
        manager.add_detector(scenedetect.AdaptiveDetector())
        manager.detect_scenes(scenedetect.open_video(str(path)))
        statistics.append(
            [
                [
                    value or 0
                    for value in stats.get_metrics(n, ["content_val", "adaptive_ratio (w=2)"])
                ]
                for n in range(LENGTH)
            ]
        )
    content, adaptive = np.moveaxis(statistics, -1, 0)

    def find_cuts(values, threshold):
        starts = [0]
        for frame in np.flatnonzero(values > threshold):
            starts += [frame] * bool(frame - starts[-1] >= 15)  # its default minimum scene length
        return starts

    return [
        tune_threshold(
            lambda threshold, v=values: [find_cuts(row, threshold) for row in v], count, 0.05, 300
        )
        for values in (content, adaptive, adaptive * (content >= 15))
    ]


def evaluate_events(keyframer, seed):
    rng, sources = np.random.default_rng(seed), sorted(VIDEOS.glob("gmdcsa24/*/*/*.mp4"))
    backgrounds = [read_static_frames(path) for path in sources]
    cases = [
        (event, nuisance, int(rng.integers(60, 140)))
        for event in EVENTS
        for nuisance in NUISANCES
        for _ in range(4)
    ]
    with tempfile.TemporaryDirectory() as directory:
        paths, grey = [Path(directory, f"{index}.mp4") for index in range(len(cases))], []
        for path, (event, nuisance, onset) in zip(paths, cases, strict=True):
            background, other = (
                backgrounds[i] for i in rng.choice(len(backgrounds), 2, replace=False)
            )
            options = {"crf": "40", "g": "25"} if nuisance == "recompression" else {"crf": "25"}
            write_video(
                path,
                generate_event(background, other, event, nuisance, onset, rng),
                RATE,
                preset="superfast",
                **options,
            )
            with VideoReader(path) as reader:
                grey.append(
                    [
                        reader.to_rgb(frame, (40, 30)).mean(axis=2).ravel()
                        for frame in itertools.islice(reader.read_frames(), 0, None, 2)
                    ]
                )
        results = {"ours": [common.find_keyframe_indices(path, keyframer)[0] for path in paths]}
        count, unnormalized = sum(map(len, results["ours"])), np.array(grey, np.float32)
        videos = [
            unnormalized,
            50
            * (unnormalized - unnormalized.mean(axis=2, keepdims=True))
            / unnormalized.std(axis=2, keepdims=True),
        ]
        variants = [
            tune_threshold(
                lambda threshold, s=settings: select_by_difference(videos, *s, threshold),
                count,
                0.1,
                255,
            )
            for settings in itertools.product((True, False), (np.mean, np.max), (0, 1), (1, 15))
        ]
        for name, options in (
            ("frame_difference", variants),
            ("scenedetect", run_scenedetect(paths, count)),
        ):
            results[name] = min(options, key=lambda detections: sum(find_misses(detections, cases)))
    table = [("", "keyframes", f"missed of {len(cases)}", *EVENTS, *NUISANCES)]
    for name, detections in results.items():
        missed = [
            case[:2]
            for case, miss in zip(cases, find_misses(detections, cases), strict=True)
            if miss
        ]
        table.append(
            (
                name,
                sum(map(len, detections)),
                len(missed),
                *(sum(condition in case for case in missed) for condition in EVENTS + NUISANCES),
            )
        )
    common.print_results(table, {row[0]: row[2] / max(table[1][2], 1) for row in table[2:]})


if __name__ == "__main__":
    module = load_keyframer(*sys.argv[3:])
    evaluate_shots(Path(sys.argv[1]), module)
    evaluate_kth(module)
    evaluate_motion(module)
    print("Held-out rendered examples:", json.dumps(score_rendered(module)))
    evaluate_events(module, int(sys.argv[2]) if sys.argv[2:] else 0)
