"""Locating pretrained files, on the Hugging Face hub or in a local directory."""

import re
from pathlib import Path

from video_jax.errors import InputError

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?")  # with an optional revision
_WEIGHT_PATTERNS = ("model.safetensors", "*.safetensors", "*.pth", "*.pt", "pytorch_model.bin")


def find_weights(source: str) -> Path:
    """Return the weights file of `source`, which is that file, its directory, or a hub name."""
    if not source:
        raise InputError("no weights are named: give a hub name, a directory or a file")
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if not path.is_dir():
        return find_file(source, "model.safetensors")
    for pattern in _WEIGHT_PATTERNS:
        if len(matches := sorted(path.glob(pattern))) == 1:
            return matches[0]
    raise InputError(f"{source}: expected one weights file there ({', '.join(_WEIGHT_PATTERNS)})")


def resolve_weights(source: str) -> tuple[Path, str]:
    """Return the weights file of `source`, and `source` with its commit if it is a hub name."""
    path = find_weights(source)
    if Path(source).expanduser().exists():
        return path, source
    return path, f"{source.partition('@')[0]}@{path.parent.name}"  # snapshots/<commit>/<file>


def find_file(source: str, name: str) -> Path:
    """Return the file `name` of a directory or hub model, and download it if it is not cached."""
    if (directory := Path(source).expanduser()).is_dir():
        return directory / name
    if not (match := _HUB_NAME.fullmatch(source)):
        raise InputError(f"{source}: no such file or folder, and not a hub name (owner/model)")
    import huggingface_hub as hf

    model, revision = match.groups()
    try:
        if isinstance(cached := hf.try_to_load_from_cache(model, name, revision=revision), str):
            return Path(cached)
        return Path(hf.hf_hub_download(model, name, revision=revision))
    except Exception as error:  # the hub's errors come from whichever HTTP library it uses
        raise InputError(
            f"{source}: could not fetch {name} from huggingface.co ({type(error).__name__})."
            " Check the name and the connection, or pass a directory that contains the file."
        ) from error
