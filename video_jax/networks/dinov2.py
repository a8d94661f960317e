"""DINOv2's vision transformer, frozen, from the weights of Hugging Face Transformers."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from video_jax.errors import InputError
from video_jax.networks.torch_layout import Variables, convert_state_dict, reject_unused_tensors

PATCH = 14
_HEAD_SIZE = 64
_PATCH_LAYER = "embeddings.patch_embeddings.projection"
_TENSOR_PATTERN = (  # the mask token is used only in pretraining
    r"embeddings\.(cls_token|mask_token|position_embeddings|patch_embeddings\.projection\.\w+)"
    r"|layernorm\.\w+|encoder\.layer\.\d+\.(norm[12]|layer_scale[12]|mlp\.fc[12]"
    r"|attention\.(attention\.(query|key|value)|output\.dense))\.\w+"
)

Tokens = Float[Array, "batch tokens size"]


def compute_layer_outputs(
    weights: Variables, frames: Float[Array, "batch height width 3"]
) -> list[Tokens]:
    """Return the tokens after each layer, the class token first. The last are normalised."""
    batch, height, width, _ = frames.shape
    tiles = frames.reshape(batch, height // PATCH, PATCH, width // PATCH, -1).swapaxes(2, 3)
    patches = _apply_dense(weights["patches"], tiles.reshape(batch, -1, PATCH * PATCH * 3))
    outputs = [jnp.pad(patches, ((0, 0), (1, 0), (0, 0))) + weights["positions"]]
    for block in weights["blocks"]:
        outputs.append(_apply_block(block, outputs[-1]))
    return [*outputs[1:-1], _apply_layer_norm(weights["norm"], outputs[-1])]


@jax.jit  # traced once instead of twelve times, which would be a third of the start-up time
def _apply_block(weights: Variables, tokens: Tokens) -> Tokens:
    normed = _apply_layer_norm(weights["norm1"], tokens)
    query, key, value = (
        _apply_dense(weights[f"attention.attention.{role}"], normed)
        .reshape(*tokens.shape[:2], -1, _HEAD_SIZE)
        .swapaxes(1, 2)
        for role in ("query", "key", "value")
    )
    context = jax.nn.softmax(query @ key.swapaxes(2, 3) * _HEAD_SIZE**-0.5) @ value
    merged = context.swapaxes(1, 2).reshape(tokens.shape)
    tokens += weights["layer_scale1"] * _apply_dense(weights["attention.output.dense"], merged)
    hidden = _apply_dense(weights["mlp.fc1"], _apply_layer_norm(weights["norm2"], tokens))
    # erf, unlike the erfc that jax.nn.gelu uses, is a short polynomial.
    hidden *= (1 + jax.lax.erf(hidden * 0.5**0.5)) / 2
    return tokens + weights["layer_scale2"] * _apply_dense(weights["mlp.fc2"], hidden)


def _apply_dense(weights: Variables, values: Tokens) -> Float[Array, "batch tokens outputs"]:
    kernel = weights["kernel"].reshape(values.shape[-1], -1)
    rows = values.reshape(-1, len(kernel)) @ kernel + weights["bias"]
    return rows.reshape(*values.shape[:-1], -1)


def _apply_layer_norm(weights: Variables, values: Tokens) -> Tokens:
    return jax.nn.standardize(values, epsilon=1e-6) * weights["scale"] + weights["bias"]


def is_dinov2(tensors: Mapping[str, np.ndarray]) -> bool:
    """Return whether `tensors` are DINOv2's weights."""
    return "encoder.layer.0.layer_scale1.lambda1" in tensors


def load_weights(
    tensors: Mapping[str, np.ndarray], size: tuple[int, int], source: object
) -> Variables:
    """Convert `tensors` for frames of `size` (width, height). Errors name `source`."""
    if size[0] % PATCH or size[1] % PATCH:
        raise InputError(f"DINOv2 needs a width and height divisible by {PATCH}, got {size}")
    reject_unused_tensors(tensors, _TENSOR_PATTERN, source)
    params = convert_state_dict(tensors)["params"]
    blocks: list[Variables] = []
    while (prefix := f"encoder.layer.{len(blocks)}.") + "norm1" in params:
        block = {
            name.removeprefix(prefix): layer
            for name, layer in params.items()
            if name.startswith(prefix)
        }
        scales = {f"layer_scale{n}": tensors[f"{prefix}layer_scale{n}.lambda1"] for n in (1, 2)}
        blocks.append(block | scales)
    class_token, grid = np.split(tensors["embeddings.position_embeddings"][0], [1])
    side_length, width = round(len(grid) ** 0.5), grid.shape[1]
    horizontal, vertical = (_build_bicubic_matrix(side_length, length // PATCH) for length in size)
    grid = horizontal @ (vertical @ grid.reshape(side_length, -1)).reshape(-1, side_length, width)
    class_token = class_token + tensors["embeddings.cls_token"][0]
    positions = np.concatenate([class_token, grid.reshape(-1, width)], dtype=np.float32)
    return {
        "patches": params[_PATCH_LAYER],
        "positions": positions,
        "blocks": blocks,
        "norm": params["layernorm"],
    }


def _build_bicubic_matrix(input_size: int, output_size: int) -> Float[np.ndarray, "new old"]:
    """Return the matrix of PyTorch's bicubic resampling (a = -0.75), which differs from JAX's."""
    centres = (np.arange(output_size) + 0.5) * input_size / output_size - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    distance = np.abs(centres[:, None] - taps)
    weights = np.where(
        distance <= 1,
        (1.25 * distance - 2.25) * distance**2 + 1,
        -0.75 * (distance - 1) * (distance - 2) ** 2,
    )
    one_hot = np.eye(input_size)[taps.astype(int).clip(0, input_size - 1)]
    return np.einsum("nt,nto->no", weights, one_hot)
