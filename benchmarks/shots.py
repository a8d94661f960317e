"""Keyframes, shots and summaries of real videos, against human annotations.

    WOAD_SHARED=... python benchmarks/shots.py

A boundary is detected if one of either type is reported within two frames of it. Each unmatched
report is a false positive for both types. PySceneDetect runs each of its detectors, with its
default minimum scene length and with none.
"""

import csv
import os
import tempfile
from pathlib import Path

import common
import numpy as np
import scipy.io

from okfem_jax import cache_compilations, find_keyframes, summarize_video

DATA = Path(os.environ["WOAD_SHARED"], "data")
TOLERANCE, MIN_SECONDS = 2.5 / 30, 0.3  # seconds
DETECTORS = "Adaptive", "Content", "Hash", "Histogram", "Threshold"


def read_labels(name):
    """Return each video's rows, as (label, start, end)."""
    videos, directory = {}, DATA / "videos" / name
    with (directory / "labels.csv").open() as file:
        for row in csv.DictReader(file):
            interval = row["label"], float(row["start"]), float(row["end"])
            videos.setdefault(directory / row["video"], []).append(interval)
    return videos


def extract_index(path):
    with tempfile.TemporaryDirectory() as output_directory:
        (index,) = find_keyframes(path, output_directory).values()
    return index


def compute_f1(videos, reported):
    """Return the F1 of cuts and of gradual transitions."""
    true_positives, totals, false_positives = {"cut": 0, "gradual": 0}, {"cut": 0, "gradual": 0}, 0
    for path, rows in videos.items():
        unmatched = list(reported[path])
        for label, start, end in sorted(rows):  # cuts first
            matches = [time for time in unmatched if start - TOLERANCE <= time <= end + TOLERANCE]
            if matches:
                unmatched.remove(min(matches, key=lambda time: abs(time - (start + end) / 2)))
            true_positives[label] += bool(matches)
            totals[label] += 1
        false_positives += len(unmatched)
    return [
        200 * true_positives[label] / (true_positives[label] + totals[label] + false_positives)
        for label in true_positives
    ]


def evaluate_boundaries(videos, indexes):
    import scenedetect

    reported = {"ours": {p: [s["start"] for s in indexes[p]["shots"][1:]] for p in videos}}
    for name in DETECTORS:
        for min_length in (15, 1):
            detector = getattr(scenedetect, f"{name}Detector")
            scenes = {
                p: scenedetect.detect(str(p), detector(min_scene_len=min_length)) for p in videos
            }
            reported[f"{name}, scenes of {min_length}"] = {
                path: [start.seconds for start, _ in intervals[1:]]
                for path, intervals in scenes.items()
            }
    return [(name, *compute_f1(videos, times)) for name, times in reported.items()]


def evaluate_keyframes(videos, indexes):
    covered, inside = [], []
    for path, rows in videos.items():
        times = np.array([keyframe["time"] for keyframe in indexes[path]["keyframes"]]) + 1e-3
        edges = [0, *(edge for row in rows for edge in row[1:]), indexes[path]["shots"][-1]["end"]]
        for start, end in np.reshape(edges, (-1, 2)):
            if end - start >= MIN_SECONDS - 1e-6:
                covered.append(((start <= times) & (times < end)).any())
        inside += [any(start <= time < end for _, start, end in rows) for time in times]
    print(
        f"Shots: {sum(covered)} of {len(covered)} that last {MIN_SECONDS} s have a keyframe, and"
        f" {sum(inside)} of {len(inside)} keyframes lie inside a transition."
    )


def evaluate_slides():
    ((path, rows),) = read_labels("slides").items()
    times = [keyframe["time"] for keyframe in extract_index(path)["keyframes"]]
    covered = sum(any(start <= time < end for time in times) for _, start, end in rows)
    print(f"Slides: {covered} of {len(rows)}, with {len(times)} keyframes.")


def evaluate_summaries():
    """Print the percentage of annotators who selected a frame, for our and random excerpts."""
    rng, directory = np.random.default_rng(0), DATA / "summarization/summe"
    for path in sorted(directory.glob("videos/*.mp4")):
        scores = 100 * scipy.io.loadmat(directory / f"GT/{path.stem}.mat")["gt_score"].ravel()
        with tempfile.TemporaryDirectory() as output_directory:
            summary = summarize_video(path, Path(output_directory, "summary.mp4"))
        rate = len(scores) / summary["source_duration"]
        spans = np.round([(shot["start"] * rate, shot["end"] * rate) for shot in summary["shots"]])
        lengths = np.diff(spans).ravel().astype(int)

        def compute_mean_score(starts, lengths, scores=scores):
            return np.concatenate(
                [scores[a : a + n] for a, n in zip(starts, lengths, strict=True)]
            ).mean()

        random_scores = []
        for _ in range(1000):
            order = rng.permutation(lengths)
            gaps = np.sort(rng.integers(len(scores) - lengths.sum(), size=len(order)))
            random_scores.append(compute_mean_score(gaps + order.cumsum() - order, order))
        score = compute_mean_score(spans[:, 0].astype(int), lengths)
        print(
            f"Summary of {path.stem}: {score:.1f}, against {np.mean(random_scores):.1f} for random"
            f" excerpts, {np.mean(np.array(random_scores) < score):.0%} of which score less."
        )


if __name__ == "__main__":
    cache_compilations()
    videos = read_labels("shots")
    indexes = {path: extract_index(path) for path in videos}
    evaluate_keyframes(videos, indexes)
    evaluate_slides()
    evaluate_summaries()
    common.print_results([("F1", "cuts", "gradual"), *evaluate_boundaries(videos, indexes)], {})
