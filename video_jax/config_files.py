"""Finding and running config files."""

import importlib.util
import runpy
from pathlib import Path

from ml_collections import ConfigDict

from video_jax.errors import InputError, wrap_read_errors
from video_jax.files import PathLike


def list_shipped_configs() -> dict[str, Path]:
    """Return the files of `configs/` by name. They are installed as package data."""
    spec = importlib.util.find_spec("woad_jax_configs")
    directories = (spec and spec.submodule_search_locations) or ()
    return {path.stem: path for name in directories for path in sorted(Path(name).glob("*.py"))}


def run_config_file(source: PathLike) -> ConfigDict:
    """Run a config file, given by path or by a shipped config's name. Config files are code."""
    path = Path(source)
    if not path.is_file():
        shipped = list_shipped_configs()
        if path.stem not in shipped or path.parent not in (Path(), Path("configs")):
            raise InputError(f"{source}: no such config. Shipped configs: {', '.join(shipped)}")
        path = shipped[path.stem]
    with wrap_read_errors(path, "a config file with a working get_config()"):
        return runpy.run_path(str(path))["get_config"]().lock()
