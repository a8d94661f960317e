"""A recognizer's initial weights: public 3-D ones, inflated ImageNet ones, or random."""

import logging
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from video_jax.errors import InputError
from video_jax.networks import hub, i3d, resnet, torch_layout
from video_jax.networks.torch_layout import Variables
from video_jax.networks.weights import read_tensors

log = logging.getLogger(__name__)

# The pixel mean and standard deviation of each generation of kenshohara/3D-ResNets-PyTorch, on a
# scale of 0 to 1.
_PIXELS_2020 = (0.4345, 0.4051, 0.3775), (0.2768, 0.2713, 0.2737)
_PIXELS_2018 = (114.7748 / 255, 107.7354 / 255, 99.4750 / 255), (1 / 255,) * 3
_CLASSES_2018 = 400


class Pretrained(NamedTuple):
    """Pretrained weights, and the settings of the network that they imply."""

    streams: dict[str, Variables]  # by the recognizer's name for each: rgb, flow
    fields: dict[str, Any]  # of `ClipNetwork`


def load_pretrained(
    backbone: str, weights: str, flow_weights: str, with_motion: bool
) -> Pretrained:
    """Read `weights` for `backbone`, and `flow_weights` for I3D's flow stream.

    `with_motion` adds a stream or channels for K_fm.
    """
    if backbone == "i3d":
        sources = {"rgb": weights, **({"flow": flow_weights} if with_motion else {})}
        for name in (name for name, source in sources.items() if not source):
            log.warning(
                "I3D's %s stream is initialized randomly: it has no weights configured.", name
            )
        streams = {
            n: torch_layout.convert_state_dict(read_tensors(hub.find_weights(s)))
            for n, s in sources.items()
            if s
        }
        return Pretrained(streams, {"pixels": i3d.PIXELS})
    if not weights:
        log.warning("The ResNet is initialized randomly: it has no weights configured.")
        return Pretrained({}, {})
    tensors, fields = read_tensors(hub.find_weights(weights)), {}
    if f"resnet{resnet.infer_depth(tensors, weights)}" != backbone:
        raise InputError(f"{weights}: not the weights of a {backbone}")
    if tensors["conv1.weight"].ndim == 4:
        tensors = {
            name: inflate_kernel(value) if value.ndim == 4 else value
            for name, value in tensors.items()
        }
    else:
        is_2018 = len(tensors.get("fc.bias", ())) == _CLASSES_2018
        fields = {
            "pixels": _PIXELS_2018 if is_2018 else _PIXELS_2020,
            "padded_shortcuts": "layer2.0.downsample.0.weight" not in tensors,
        }
    padding = [(0, 0), (0, 2 * with_motion), (0, 0), (0, 0), (0, 0)]  # K_fm starts with no effect
    stem = np.pad(tensors["conv1.weight"], padding)
    return Pretrained(
        {"rgb": torch_layout.convert_state_dict({**tensors, "conv1.weight": stem})}, fields
    )


def inflate_kernel(
    kernel: Float[np.ndarray, "out inputs k k"],
) -> Float[np.ndarray, "out inputs k k k"]:
    """Embed a 2-D `kernel` at the centre of a 3-D one, so that frames are initially independent.

    Averaging it over time would fail, since short clips are mostly padding in the last stages.
    """
    radius = kernel.shape[-1] // 2
    return np.pad(kernel[:, :, None], [(0, 0), (0, 0), (radius, radius), (0, 0), (0, 0)])
