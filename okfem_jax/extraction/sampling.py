"""Reading a video at a keyframe module's size and rate."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from okfem_jax.extraction.keyframer import ModuleFrame
from okfem_jax.models.module import KeyframeModule
from video_jax.media.decode import VideoReader
from video_jax.media.frame_converter import DecodedFrame
from video_jax.media.resample import throttle_frames

_MAX_FULL_DECODE_PIXELS = 640 * 480  # every frame of a smaller video is decoded, so cuts are exact
_COMPARED_ROWS, _GRAIN_TOLERANCE = 180, 8  # the duplicate test's rows and grey levels
_STATIC_SECONDS, _STATIC_TOLERANCE = 1.0, 3  # seconds and grey levels, after scaling
_CUT_DISTANCE = 12  # the mean grey-level difference above which there may be a cut

_GridFrame = tuple[list[DecodedFrame], DecodedFrame]  # the skipped frames, and the sampled one


def read_module_frames(
    reader: VideoReader, module: KeyframeModule, rate: float
) -> Iterator[ModuleFrame]:
    """Yield the frames of `reader` at the size of `module`, at most about `rate` per second."""

    def convert_frame(frame: DecodedFrame) -> ModuleFrame:
        rgb = reader.to_rgb(frame, module.size).view()
        rgb.flags.writeable = False  # so that frames can share it
        return ModuleFrame(frame.time, rgb, frame.frame_index, frame)

    if not module.delay:
        return map(convert_frame, throttle_frames(reader, rate))
    return _deduplicate_frames(_sample_on_grid(reader, rate), convert_frame)


def _deduplicate_frames(
    frames: Iterator[_GridFrame], convert_frame: Callable[[DecodedFrame], ModuleFrame]
) -> Iterator[ModuleFrame]:
    """Convert `frames`. Those of a static scene get its first frame's pixels, as duplicates.

    That starts only after `_STATIC_SECONDS`, or a slow dissolve would be quantized into steps.
    """
    previous, anchor, distance = None, None, 0.0  # all frames since the anchor have matched it
    was_static = False
    for skipped, frame in frames:
        is_static = anchor is not None and frame.time - anchor.time > _STATIC_SECONDS
        is_repeat = was_static and frame.is_duplicate
        if anchor and is_static and (is_repeat or _is_near_duplicate(anchor.original, frame)):
            current = ModuleFrame(frame.time, anchor.rgb, frame.frame_index, frame)
        else:
            current = convert_frame(frame)
            # An I-frame may change the grain, and later frames then match that I-frame.
            anchor = anchor and anchor._replace(original=frame)
        if anchor and _compute_max_difference(current.rgb, anchor.rgb) <= _STATIC_TOLERANCE:
            distance = 0.0
            if is_static:
                current = current._replace(rgb=anchor.rgb, is_duplicate=was_static)
        else:
            previous_distance, distance = distance, _compute_distance(previous or current, current)
            if previous and distance > max(_CUT_DISTANCE, 1.3 * previous_distance):
                # Select the exact frame at which the new shot begins.
                for candidate in map(convert_frame, skipped):
                    if _compute_distance(previous, candidate) > 0.8 * distance:
                        current = candidate
                        break
            anchor, is_static = current, False
        previous, was_static = current, is_static
        yield current


def _sample_on_grid(reader: VideoReader, rate: float) -> Iterator[_GridFrame]:
    """Yield the first frame of each period, with up to three frames decoded just before it.

    The periods are fixed, so that skipping an interval does not change which frames follow.
    """
    source_rate = reader.frame_rate
    stride, last_period = max(round(source_rate / rate), 1), -1
    skipped: list[DecodedFrame] = []

    def get_period(time: float) -> int:
        return math.floor((time * max(source_rate, rate) + 0.25) / stride)

    def should_decode(time: float, duration: float) -> bool:
        if reader.images:
            return get_period(time) > last_period
        return stride == 1 or reader.pixels <= _MAX_FULL_DECODE_PIXELS

    is_duplicate = True  # whether every frame since the last sampled one has been
    for frame in reader.read_frames(should_decode):
        is_duplicate &= frame.is_duplicate
        if get_period(frame.time) > last_period:
            yield skipped, frame._replace(is_duplicate=is_duplicate)
            last_period, skipped, is_duplicate = get_period(frame.time), [], True
        else:
            skipped = [*skipped[-2:], frame]


def _is_near_duplicate(reference: DecodedFrame | None, frame: DecodedFrame) -> bool:
    """Compare a subset of the rows of two frames, which is much faster than converting one."""
    assert reference
    left, right = reference.raw, frame.raw
    shapes = [(f.format.name, f.height, f.planes[0].line_size, f.width) for f in (left, right)]
    if shapes[0] != shapes[1] or left.format.name not in ("yuv420p", "yuvj420p"):
        return False
    stride = math.ceil(left.height / _COMPARED_ROWS)
    for planes in zip(left.planes[::-1], right.planes[::-1], strict=True):  # the smallest first
        a, b = (np.frombuffer(p, np.uint8).reshape(-1, p.line_size)[:, : p.width] for p in planes)
        if _compute_max_difference(a[::stride], b[::stride]) > _GRAIN_TOLERANCE:
            return False
    return True


def _compute_max_difference(left: np.ndarray, right: np.ndarray) -> int:
    return int((np.maximum(left, right) - np.minimum(left, right)).max())


def _compute_distance(left: ModuleFrame, right: ModuleFrame) -> float:
    return float(np.abs(left.rgb[::4].astype(np.int16) - right.rgb[::4]).mean())
