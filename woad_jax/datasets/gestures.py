"""Synthetic videos of a figure that occasionally waves, raises a hand or jumps."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from video_jax.files import PathLike, write_bytes, write_directory_atomically
from video_jax.media.frame_converter import RGBFrame
from video_jax.media.write import write_video

ACTIONS = ("hand up", "jump", "wave")
RATE, SIZE, SECONDS = 15, (320, 240), 10


def write_example(root: PathLike, train: int = 24, test: int = 6, seed: int = 0) -> None:
    """Write `train` tagged and `test` segment-labelled videos, generated from `seed`, to `root`.

    It gets `videos/` and `labels.csv`. A directory that already has this example is unchanged.
    """
    root, rng = Path(root), np.random.default_rng(seed)
    rows, videos = ["video,label,start,end,split"], {}
    for split, count in (("train", train), ("test", test)):
        for index in range(count):
            name = f"{split}_{index:02}"
            action = (*ACTIONS, "")[index % (len(ACTIONS) + 1)]
            start = round(rng.uniform(1, SECONDS - 4), 1)
            end = round(start + rng.uniform(2, 3), 1)
            videos[f"videos/{name}.mp4"] = render_video(action, start, end, rng)
            times = f"{start},{end}" if split == "test" and action else ","
            rows.append(f"{name},{action},{times},{split}")
    table = ("\n".join(rows) + "\n").encode()
    files_exist = all((root / name).exists() for name in (*videos, "labels.csv"))
    if files_exist and (root / "labels.csv").read_bytes() == table:
        return
    with write_directory_atomically(root) as directory:
        for name, frames in videos.items():
            write_video(directory / name, frames, RATE)
        write_bytes(directory / "labels.csv", table)


def render_video(
    action: str, start: float, end: float, rng: np.random.Generator
) -> Iterator[RGBFrame]:
    """Return the frames of a video with `action` from `start` to `end` seconds.

    Colours and position are sampled from `rng` immediately, and frames are rendered lazily.
    """
    wall, floor, clothes = (
        tuple(rng.integers(*value_range, 3).tolist())
        for value_range in ((190, 235), (130, 170), (10, 90))
    )
    centre_x, phase = rng.uniform(120, 200), rng.uniform(0, 6)

    def render_frame(time: float) -> RGBFrame:
        current_action = action if start <= time < end else ""
        arm_angle = {"hand up": 2.6, "wave": 2.3 + 0.6 * math.sin(11 * time)}.get(
            current_action, 0.3
        )
        lift = 38 * abs(math.sin(5 * (time - start))) if current_action == "jump" else 0
        image = Image.new("RGB", SIZE, wall)
        canvas = ImageDraw.Draw(image)
        canvas.rectangle((0, 195, *SIZE), fill=floor)
        _draw_figure(
            canvas, centre_x + 6 * math.sin(0.7 * time + phase), 215 - lift, arm_angle, clothes
        )
        return np.asarray(image)

    return (render_frame(index / RATE) for index in range(SECONDS * RATE))


def _draw_figure(
    canvas: ImageDraw.ImageDraw, x: float, feet_y: float, arm_angle: float, colour: tuple[int, ...]
) -> None:
    hip, shoulder = feet_y - 58, feet_y - 116
    hands = [
        (x + 62 * math.sin(angle), shoulder + 62 * math.cos(angle)) for angle in (arm_angle, -0.3)
    ]
    legs = [((x, hip), (x + offset, feet_y)) for offset in (-18, 18)]
    arms = [((x, shoulder), hand) for hand in hands]
    for limb in legs + arms:
        canvas.line(limb, fill=colour, width=11)
    canvas.line((x, shoulder - 4, x, hip), fill=colour, width=22)
    for (left, top), radius in (((x, shoulder - 24), 16), (hands[0], 9), (hands[1], 9)):
        box = left - radius, top - radius, left + radius, top + radius
        canvas.ellipse(box, fill=(205, 140, 100))
