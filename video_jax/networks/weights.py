"""Reading named tensors from safetensors and `torch.save` files, without PyTorch."""

import dataclasses
import math
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np
import safetensors.numpy

from video_jax.errors import InputError, wrap_read_errors
from video_jax.pickles import AllowListUnpickler, build_allow_list, unwrap_arrays

Tensors = dict[str, np.ndarray]

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "Float": np.float32,
    "Double": np.float64,
    "Half": np.float16,
    "BFloat16": ml_dtypes.bfloat16,
    "Long": np.int64,
    "Int": np.int32,
    "Byte": np.uint8,
    "Bool": np.bool_,
}


@dataclasses.dataclass(frozen=True)
class _Tensor:
    """A view of a storage, whose bytes come later in the file."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def create_view(self, flat: np.ndarray) -> np.ndarray:
        if math.prod(self.shape) > flat.size:
            raise ValueError("a tensor is larger than its storage")
        strides = [stride * flat.itemsize for stride in self.strides]
        # Unlike as_strided, the constructor checks that the view stays inside the buffer.
        raw = flat.view(np.uint8)[self.offset * flat.itemsize :]
        return np.ndarray(self.shape, flat.dtype, raw, strides=strides)


class _TorchUnpickler(AllowListUnpickler):
    def __init__(self, file: IO[bytes], source: Path) -> None:
        allowed: dict[str, Callable[..., Any]] = {
            **build_allow_list(),
            **{f"torch.{name}Storage": lambda t=dtype: t for name, dtype in _STORAGE_TYPES.items()},
            "collections.Counter": dict,  # a learning rate scheduler's milestones
            "torch._utils._rebuild_tensor": _Tensor,  # PyTorch 0.3
            "torch._utils._rebuild_tensor_v2": lambda *fields: _Tensor(*fields[:4]),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        }
        super().__init__(file, allowed, source)
        self.dtypes: dict[str, np.dtype] = {}

    def persistent_load(self, reference: tuple[Any, ...]) -> str:
        _, storage_type, key = reference[:3]
        self.dtypes[key] = np.dtype(storage_type())
        return key


def read_tensors(path: Path) -> Tensors:
    """Read a state dict, unwrapping a `state_dict` key and removing a `module.` prefix if any."""
    if path.suffix == ".safetensors":
        with wrap_read_errors(path, "a safetensors file"):
            return safetensors.numpy.load_file(path)
    tensors = read_torch_file(path)
    prefix = "state_dict/" * any(key.startswith("state_dict/") for key in tensors)
    names = {key: key.removeprefix(prefix) for key in tensors if key.startswith(prefix)}
    state_dict = {
        name.removeprefix("module."): tensors[key]
        for key, name in names.items()
        if name and "/" not in name
    }
    if not state_dict:
        raise InputError(f"{path}: contains no state dict")
    return state_dict


def read_torch_file(path: Path) -> Tensors:
    """Read every tensor and array of a `torch.save` file. Nested keys are joined by slashes."""

    def walk_item(key: str, item: Any) -> Iterator[tuple[str, np.ndarray]]:
        if isinstance(item, _Tensor):
            yield key, item.create_view(storages[item.storage])
        elif isinstance(item, np.ndarray):
            yield key, item
        elif isinstance(item, dict):
            for name, value in item.items():
                yield from walk_item(f"{key}/{name}" if key else str(name), value)

    with wrap_read_errors(path, "a PyTorch checkpoint"), path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        content, storages = (_read_zip if is_zip else _read_legacy)(file, path)
        return dict(walk_item("", unwrap_arrays(content)))


def _read_zip(file: IO[bytes], path: Path) -> tuple[Mapping[str, Any], Tensors]:
    """Read the format of PyTorch 1.6 and later: an archive of one pickle and each storage."""
    with zipfile.ZipFile(file) as archive:
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise InputError(f"{path}: a compressed archive, which torch.save never writes")
        directory = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{directory}/data.pkl") as pickled:
            unpickler = _TorchUnpickler(pickled, path)
            content = unpickler.load()
        return content, {
            key: np.frombuffer(archive.read(f"{directory}/data/{key}"), dtype)
            for key, dtype in unpickler.dtypes.items()
        }


def _read_legacy(file: IO[bytes], path: Path) -> tuple[Mapping[str, Any], Tensors]:
    """Read the older format: five pickles (magic, protocol, system, content, keys), then data."""
    unpicklers = [_TorchUnpickler(file, path) for _ in range(5)]
    if unpicklers[0].load() != _LEGACY_MAGIC:
        raise InputError(f"{path}: a plain pickle, not a file that torch.save wrote")
    _, _, content, keys = (unpickler.load() for unpickler in unpicklers[1:])
    storages = {}
    for key in keys:
        (count,) = struct.unpack("<Q", file.read(8))
        dtype = unpicklers[3].dtypes[key]
        if count * dtype.itemsize > path.stat().st_size - file.tell():
            raise InputError(f"{path}: truncated; download it again")
        storages[key] = np.frombuffer(file.read(count * dtype.itemsize), dtype)
    return content, storages
