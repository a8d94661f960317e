"""Reading pickled NumPy files without executing the callables that they reference.

A pickle can call only the stubs below, never NumPy's constructors, which use unvalidated arguments
to access raw memory.
"""

import collections
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from video_jax.errors import InputError, wrap_read_errors

_MAX_MEMO_BYTES = 4096  # the unpickler keeps no reference to larger array data


class _SizeLimitedMemo(dict[int, Any]):
    """A memo that skips large items. The default one retains every array until the file is read."""

    def __setitem__(self, key: int, value: Any) -> None:
        elements = value if isinstance(value, tuple) else (value,)
        sizes = (len(element) for element in elements if isinstance(element, bytes | str))
        if max(sizes, default=0) <= _MAX_MEMO_BYTES:
            super().__setitem__(key, value)


class AllowListUnpickler(pickle._Unpickler):  # the Python version, whose memo can be replaced
    """An unpickler that can call only the functions in `allowed`, by their qualified names."""

    def __init__(self, file: IO[bytes], allowed: Mapping[str, Any], source: Path) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 wrote array data as str
        self.memo = _SizeLimitedMemo()
        self._allowed, self._source = allowed, source

    def find_class(self, module: str, name: str) -> Any:
        """Return the stub for `module`.`name`, or raise InputError if it is not allowed."""
        qualified = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if qualified not in self._allowed:
            raise InputError(f"{self._source}: refused, since it would call {module}.{name}")
        # A new wrapper, since a pickle can set attributes on the returned object.
        return lambda *arguments: self._allowed[qualified](*arguments)


class _Dtype:
    def __init__(self, code: str, *flags: object) -> None:
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, keep: Callable[[np.ndarray], Any]) -> None:
        self.keep = keep
        self.value: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype_stub, fortran, data = state
        if dtype_stub.dtype.hasobject:
            items = np.fromiter(map(unwrap_arrays, data), object, len(data))
            self.value = items.reshape(shape).tolist()
        else:
            flat = _decode_array(dtype_stub, data)
            self.value = self.keep(flat.reshape(shape, order="F" if fortran else "C"))


def _decode_array(dtype_stub: _Dtype, data: bytes | str) -> np.ndarray:
    return np.frombuffer(_encode_latin1(data) if isinstance(data, str) else data, dtype_stub.dtype)


def _encode_latin1(text: str, encoding: str = "latin1") -> bytes:
    return text.encode("latin1")


def unwrap_arrays(item: Any) -> Any:
    """Replace the stubs in an unpickled `item` by their NumPy arrays."""
    if isinstance(item, _Array):
        return item.value
    if isinstance(item, list | tuple):
        return [unwrap_arrays(element) for element in item]
    if isinstance(item, dict):
        return {key: unwrap_arrays(element) for key, element in item.items()}
    return item


def build_allow_list(keep: Callable[[np.ndarray], Any] = np.asarray) -> dict[str, Any]:
    """Return the allow-list for a pickle of NumPy arrays and built-in containers."""
    return {
        "numpy.core.multiarray._reconstruct": lambda *_: _Array(keep),
        "numpy.core.multiarray.scalar": lambda dtype, data: _decode_array(dtype, data).item(),
        "numpy.ndarray": None,  # only passed as an argument, never called
        "numpy.dtype": _Dtype,
        "_codecs.encode": _encode_latin1,
        "__builtin__.bytes": lambda: b"",
        "collections.OrderedDict": collections.OrderedDict,
    }


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Read the shape, the Fortran order and the type at the start of a `.npy` file."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def read_npy(path: Path, keep: Callable[[np.ndarray], Any] = np.asarray) -> Any:
    """Read a `.npy` file; object arrays come back as lists.

    Each array inside a pickle passes through `keep` as soon as it is read, so that a file larger
    than memory can be copied elsewhere.
    """
    with wrap_read_errors(path, "a NumPy .npy file"), path.open("rb") as file:
        if not read_npy_header(file)[2].hasobject:
            return np.load(path, mmap_mode="r")
        return unwrap_arrays(AllowListUnpickler(file, build_allow_list(keep), path).load())
