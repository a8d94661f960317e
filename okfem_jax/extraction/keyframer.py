"""A keyframe module with its weights, and its selection state for a video."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from okfem_jax import stream
from okfem_jax.extraction.bundled_weights import load_bundled_weights
from okfem_jax.models.module import KeyframeModule, Weights
from okfem_jax.stream import Decisions, Policy
from video_jax.arrays import iterate_padded_batches
from video_jax.errors import InputError
from video_jax.media.frame_converter import DecodedFrame, RGBFrame
from video_jax.training import devices

BATCH = 16  # the step is compiled for this many frames, and for one
_HISTORY_LENGTH = 256  # previous keyframes that a new one must not repeat

_compiled_step = jax.jit(stream.step, static_argnums=0)
_compiled_decide_frame = jax.jit(stream.decide_frame, static_argnums=0)


class ModuleFrame(NamedTuple):
    """A frame at the module's size."""

    time: float  # seconds
    rgb: RGBFrame
    number: int = 0  # in its video
    original: DecodedFrame | None = None  # if it came from a reader
    wall: float = 0.0  # when a live frame arrived, in seconds since the Unix epoch
    is_duplicate: bool = False  # whether `rgb` equals the previous frame's, which saves work


class Decision(NamedTuple):
    """A frame, and its entries in `Decisions`."""

    frame: ModuleFrame
    keep: bool
    score: float


class Keyframer:
    """A keyframe module with its weights; by default, the bundled compact one."""

    def __init__(
        self, module: KeyframeModule | None = None, weights: Weights | None = None
    ) -> None:
        self.module = module or KeyframeModule()
        host_weights = load_bundled_weights() if weights is None else jax.device_get(weights)
        self.weights = jax.device_put(host_weights)
        devices.log_devices()

    @property
    def policy(self) -> Policy:
        """The policy of the commands and of scoring. The paper's module does not drop repeats."""
        is_compact = self.module.network == "compact"
        return Policy(self.module.min_gap, remembered=_HISTORY_LENGTH if is_compact else 0)

    def begin(self, policy: Policy | None = None) -> "Selection":
        """Begin a video. The default policy keeps the module's `min_gap`, and nothing more."""
        return Selection(self, policy or Policy(self.module.min_gap))


def load_gate_keyframer() -> Keyframer:
    """Return the module that selects a recognizer's frames by default.

    Its weights never change, since a resumed run selects its frames with them again.
    """
    return Keyframer(weights=load_bundled_weights("gate"))


class Selection:
    """One video's keyframe selection, which holds the state of `okfem_jax.stream.step`."""

    def __init__(self, keyframer: Keyframer, policy: Policy) -> None:
        self._module = keyframer.module
        self._weights = keyframer.weights
        self.policy = policy
        self.state, self._time = stream.initial_state(keyframer.module, policy.remembered), 0.0

    def push(self, frames: Sequence[RGBFrame], times: Sequence[float]) -> Decisions:
        """Decide on the next frames, given at the module's size with their times in seconds."""
        if not len(frames) or len(frames) != len(times):
            raise InputError(f"got {len(frames)} frames with {len(times)} times")
        self.check_frames(frames)
        elapsed = np.diff(times, prepend=self._time).clip(0)
        self._time = times[-1]
        outputs = []
        for valid, batch in iterate_padded_batches(frames, (BATCH, 1)):
            gaps = np.full(len(batch), -1, np.float32)
            gaps[: valid.stop - valid.start] = elapsed[valid]
            self.state, decisions = _compiled_step(
                self._module, self._weights, self.policy, self.state, batch, gaps
            )
            outputs.append(decisions)
        return jax.tree.map(lambda *column: np.concatenate(column)[: len(frames)], *outputs)

    def check_frames(self, frames: Iterable[RGBFrame]) -> None:
        """Raise an InputError unless the frames have the module's shape and dtype."""
        shape = (self._module.height, self._module.width, 3)
        for frame in frames:
            if frame.shape != shape or frame.dtype != np.uint8:
                raise InputError(f"expected uint8 RGB {shape}, got {frame.dtype} {frame.shape}")

    def decide_frame(
        self, previous: RGBFrame, frame: RGBFrame, time: float, new_shot: bool
    ) -> Decisions:
        """Decide on `frame` at `time`, which follows `previous` and may be in a `new_shot`."""
        elapsed, self._time = np.float32(max(time - self._time, 0)), time
        arguments = self.policy, self.state, np.stack([previous, frame]), elapsed, new_shot
        self.state, decisions = _compiled_decide_frame(self._module, self._weights, *arguments)
        return jax.device_get(decisions)

    def decide_frames(self, frames: Iterable[ModuleFrame]) -> Iterator[Decision]:
        """Feed frames to the module in batches, and yield the decision on each."""
        for chunk in itertools.batched(frames, BATCH):
            decisions = self.push([frame.rgb for frame in chunk], [frame.time for frame in chunk])
            yield from map(Decision, chunk, decisions.keep.tolist(), decisions.score.tolist())
