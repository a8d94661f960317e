"""Embedding short texts with a BERT model of sentence-transformers, such as all-MiniLM-L6-v2."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tokenizers
from jaxtyping import Float
from scipy.special import ndtr, softmax

from video_jax.errors import wrap_read_errors
from video_jax.files import read_json
from video_jax.networks import hub
from video_jax.networks.weights import Tensors, read_tensors

_MAX_TOKENS = 128


def embed_texts(texts: Sequence[str], source: str) -> Float[np.ndarray, "texts size"]:
    """Return each text's mean token embedding. NumPy finishes sooner than JAX would compile."""
    tensors = read_tensors(hub.find_weights(source))
    config = read_json(hub.find_file(source, "config.json"))
    tokenizer_path = hub.find_file(source, "tokenizer.json")
    with wrap_read_errors(source, "a BERT model"):
        tokenizer: Any = tokenizers.Tokenizer.from_file(str(tokenizer_path))
        if hasattr(tokenizer, "compile"):  # from tokenizers 1.0; Colab has 0.23
            tokenizer = tokenizer.compile()
        encodings = map(tokenizer.encode, texts)
        ids = (encoding.ids[: sum(encoding.attention_mask)][:_MAX_TOKENS] for encoding in encodings)
        return np.array([_run_bert(tensors, config, row).mean(axis=0) for row in ids], np.float32)


def _run_bert(
    tensors: Tensors, config: dict[str, int], ids: list[int]
) -> Float[np.ndarray, "tokens size"]:
    def apply_dense(values: np.ndarray, name: str) -> np.ndarray:
        return values @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def apply_norm(values: np.ndarray, name: str) -> np.ndarray:
        centred = values - values.mean(axis=-1, keepdims=True)
        scaled = centred / np.sqrt(centred.var(axis=-1, keepdims=True) + config["layer_norm_eps"])
        return scaled * tensors[f"{name}.LayerNorm.weight"] + tensors[f"{name}.LayerNorm.bias"]

    word, position, token_type = (
        tensors[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type")
    )
    tokens = apply_norm(word[ids] + position[: len(ids)] + token_type[0], "embeddings")
    for layer in (f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])):
        query, key, value = (
            apply_dense(tokens, f"{layer}.attention.self.{role}")
            .reshape(len(ids), config["num_attention_heads"], -1)
            .swapaxes(0, 1)
            for role in ("query", "key", "value")
        )
        context = softmax(query @ key.swapaxes(1, 2) * key.shape[-1] ** -0.5, axis=-1) @ value
        merged = context.swapaxes(0, 1).reshape(tokens.shape)
        attended = apply_dense(merged, f"{layer}.attention.output.dense")
        tokens = apply_norm(tokens + attended, f"{layer}.attention.output")
        hidden = apply_dense(tokens, f"{layer}.intermediate.dense")
        activated = hidden * ndtr(hidden)  # GELU
        projected = apply_dense(activated, f"{layer}.output.dense")
        tokens = apply_norm(tokens + projected, f"{layer}.output")
    return tokens
