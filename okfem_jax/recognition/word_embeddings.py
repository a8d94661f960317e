"""A vector for each class name, from a word2vec or GloVe file or from a text model."""

import gzip
import logging
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from jaxtyping import Float

from video_jax.errors import InputError, format_truncated_list, wrap_read_errors
from video_jax.networks import sentences

log = logging.getLogger(__name__)

_MIN_SUBWORD_LENGTH = 3  # characters, in each half of a compound word


def split_name(name: str) -> list[str]:
    """Split a name into lower-case words at underscores, spaces, punctuation and CamelCase."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def embed_class_names(names: Sequence[str], source: str) -> Float[np.ndarray, "classes size"]:
    """Return each name's vector, from a file or a text model, with a root mean square of 1."""
    if (path := Path(source).expanduser()).is_file():
        vectors = embed_from_file(names, path)
    else:
        texts = [" ".join(split_name(name)) or name for name in names]
        vectors = sentences.embed_texts(texts, source)
    rms = np.sqrt(np.mean(vectors**2, axis=1, keepdims=True))
    return (vectors / rms.clip(1e-6)).astype(np.float32)


def embed_from_file(names: Sequence[str], path: Path) -> Float[np.ndarray, "classes size"]:
    """Return the mean of the vectors of each name's words.

    An unknown word is split in two (hand + clapping), or else skipped. A name with no known word
    gets a random vector, seeded by the name.
    """
    words = {word for name in names for word in split_name(name)}
    subwords = {subword for word in words for pair in _list_splits(word) for subword in pair}
    table = read_vectors(path, words | subwords)
    if not table:
        raise InputError(f"{path}: has a vector for none of the class names")
    sample = np.array(list(table.values()))

    def tokenize_word(word: str) -> Sequence[str]:
        candidates = [(word,), *_list_splits(word)]
        return next((tokens for tokens in candidates if table.keys() >= set(tokens)), ())

    if unknown := sorted(word for word in words if not tokenize_word(word)):
        message = "%s: no vector for %s. A name made only of these gets a random one."
        log.warning(message, path, format_truncated_list(unknown))
    rows = []
    for name in names:
        token_vectors = [table[token] for word in split_name(name) for token in tokenize_word(word)]
        rng = np.random.default_rng(zlib.crc32(name.encode(errors="surrogateescape")))
        fallback = rng.normal(0, sample.std(), sample.shape[1])
        rows.append(np.mean(token_vectors, axis=0) if token_vectors else fallback)
    return np.array(rows, np.float32)


def _list_splits(word: str) -> list[tuple[str, str]]:
    """Return every split of `word` into two subwords, the most balanced first."""
    offsets = range(_MIN_SUBWORD_LENGTH, len(word) - _MIN_SUBWORD_LENGTH + 1)
    cuts = sorted(offsets, key=lambda cut: abs(2 * cut - len(word)))
    return [(word[:cut], word[cut:]) for cut in cuts]


def read_vectors(path: Path, words: set[str]) -> dict[str, np.ndarray]:
    """Read the vectors of `words` from a text or `.bin` file, gzipped or not. Prefer lower case."""
    opener: Any = gzip.open if path.suffix == ".gz" else open
    table: dict[str, np.ndarray] = {}
    with wrap_read_errors(path, "a word2vec or GloVe file"), opener(path, "rb") as file:
        binary = ".bin" in path.suffixes
        for raw, payload in (_read_binary_entries if binary else _read_text_entries)(file):
            word = raw.decode(errors="replace")
            if word.lower() in words and (word.islower() or word.lower() not in table):
                if binary:
                    table[word.lower()] = np.frombuffer(payload, "<f4")
                elif re.match(rb"[-+.0-9]+[ e]", payload):  # some GloVe entries are phrases
                    table[word.lower()] = np.array(payload.split(), np.float32)
        lengths = {len(vector) for vector in table.values()}
        if len(lengths) > 1 or not all(np.isfinite(row).all() for row in table.values()):
            raise ValueError("its vectors differ in length, or are not finite")
    return table


def _read_text_entries(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    for line in file:
        word, _, payload = line.strip().partition(b" ")
        if b" " in payload:  # else word2vec's header
            yield word, payload


def _read_binary_entries(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    count, size = map(int, file.readline().split())
    buffer, offset = b"", 0
    for _ in range(count):
        while (space := buffer.find(b" ", offset)) < 0 or space + 4 * size >= len(buffer):
            if not (chunk := file.read(2**20)):
                raise ValueError("it is truncated")
            buffer, offset = buffer[offset:] + chunk, 0
        yield buffer[offset:space].strip(), buffer[space + 1 : (offset := space + 1 + 4 * size)]
