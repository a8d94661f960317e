"""Generated benchmark inputs. They have realistic shapes, but can't measure accuracy."""

import itertools
from fractions import Fraction

import av
import jax
import numpy as np
from scipy.ndimage import gaussian_filter

from okfem_jax.datasets import synthetic_scenes
from video_jax.features.encoder import load_encoder
from video_jax.features.recipe import Recipe
from video_jax.media.decode import VideoReader
from video_jax.media.sources import find_videos
from video_jax.training import checkpoints, run_directory
from woad_jax.config import SCHEMA, compact
from woad_jax.datasets.records import FeatureSpec
from woad_jax.run import Run

ENCODERS = {"both": {}, "motion": {"weights": ""}, "no_flow": {"motion": "backbone"}}


def make_untrained_run(config, size, classes=20, encoder=None, rate=5.0):
    features = FeatureSpec(size, encoder, rate, fixed_rate=True)
    run = Run(config, tuple(f"class {i}" for i in range(classes)), features, {})
    shapes = jax.eval_shape(run.model.initial_weights, jax.random.key(0))
    rng = np.random.default_rng(0)
    weights = jax.tree.map(lambda leaf: 0.02 * rng.standard_normal(leaf.shape, np.float32), shapes)
    return Run(config, run.classes, features, weights)


def make_untrained_video_run(**settings):
    """Return a run of configs/folder.py's model with an encoder configured by `settings`."""
    encoder = load_encoder(Recipe(**settings))
    blank = encoder.convert_image(np.zeros((8, 8, 3), np.uint8), 0.0)
    size = encoder.encode([(encoder.initial_state(), [blank])], live=True)[0].shape[1]
    return make_untrained_run(
        compact(train={"method": "staged"}),
        size,
        encoder=encoder.recipe,
        rate=encoder.recipe.steps_per_second,
    )


def save_run(run, workdir):
    with (
        run_directory.claim_directory(workdir, SCHEMA, run.metadata(), dict) as metadata,
        checkpoints.open_writer(workdir, metadata) as save,
    ):
        save(0, weights=run.weights)
    return workdir


def generate_static_frames(size):
    """Yield 10 s at 30 fps of a noisy static scene, which an object crosses for 2 s."""
    (width, height), rng = size, np.random.default_rng(0)
    scene = np.asarray(synthetic_scenes.render_scene(3).resize(size))
    noisy = [
        (scene + rng.normal(0, 3, (height, width, 1))).clip(0, 255).astype(np.uint8)
        for _ in range(7)
    ]
    for index in range(300):
        frame = noisy[index % 7].copy()
        if 0 <= (elapsed := index - 120) < 60:
            frame[height // 3 : 5 * height // 6, width * elapsed // 64 :][:, : width // 11] = 30
        yield frame


def write_panning_video(path, seconds, size=(1280, 720), bit_rate=3_000_000, unique=10):
    """Write 30 fps H.264 with x264's default 3 B-frames: panning textures, a cut every 2.5 s.

    After `unique` seconds the same packets repeat, which is as costly to decode.
    """
    width, height = size
    rng, segment_path = np.random.default_rng(0), path.with_suffix(".piece.mp4")
    with av.open(str(segment_path), "w") as container:
        stream = container.add_stream(
            "libx264",
            30,
            width=width,
            height=height,
            bit_rate=bit_rate,
            options={"preset": "faster"},
        )
        for index in range(round(min(seconds, unique) * 30)):
            if index % 75 == 0:
                coarse = gaussian_filter(
                    rng.normal(size=(height // 8 + 40, width // 8 + 40, 3)), (3, 3, 0)
                )
                scene = (128 + 450 * coarse).repeat(8, 0).repeat(8, 1)
                scene = (
                    (scene + rng.normal(0, 7, (*scene.shape[:2], 1))).clip(0, 255).astype(np.uint8)
                )
            shift = index % 75
            frame = scene[shift : shift + height, 2 * shift : 2 * shift + width].copy()
            left = (width // 150) * shift
            patch = scene[: height // 2 - height // 3, : width // 5]
            frame[height // 3 : height // 2, left : left + width // 5] = patch
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    repeat_video(segment_path, path, max(round(seconds / unique), 1), unique)
    segment_path.unlink()
    return path


def concatenate_videos(path, directory, seconds, size, bit_rate):
    """Concatenate the videos of `directory`."""
    frames = itertools.islice(read_raw_frames(find_videos(directory).values()), 30 * seconds)
    return encode_video(path, frames, size, b=str(bit_rate))


def read_raw_frames(videos):
    for video in videos:
        with VideoReader(video) as reader:
            yield from (frame.raw for frame in reader.read_frames())


def encode_video(path, frames, size, **options):
    """Encode `frames`, scaled to `size`, as H.264 at 30 fps."""
    with av.open(str(path), "w") as container:
        shape = {"width": size[0], "height": size[1]}
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", **options}, **shape)
        stream.codec_context.thread_type = "FRAME"  # slices decode faster than most files
        for index, frame in enumerate(frames):
            frame = frame.reformat(*size, "yuv420p")
            frame.pts, frame.time_base, frame.pict_type = index, Fraction(1, 30), 0
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def repeat_video(segment_path, path, repeat_count, unique):
    """Write `segment_path`, which lasts `unique` seconds, `repeat_count` times."""
    with av.open(str(path), "w") as container:
        for repeat in range(repeat_count):
            with av.open(str(segment_path)) as source:
                video = source.streams.video[0]
                if repeat == 0:
                    stream = container.add_stream_from_template(video)
                offset = int(Fraction(repeat * unique) / video.time_base)
                for packet in source.demux(video):
                    if packet.size:
                        packet.pts = packet.pts + offset
                        packet.dts = packet.dts + offset
                        packet.stream = stream
                        container.mux(packet)
    return path
