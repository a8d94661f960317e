"""The code version stored with a run, so that results of edited code are not reused."""

import functools
import importlib.metadata
import zlib
from pathlib import Path


@functools.cache
def compute_code_version(package: str) -> str:
    """Return the release and a source checksum of `package` and video_jax: `0.5.0+1c9f03ab`."""
    video_jax_root, checksum = Path(__file__).parents[1], 0
    for path in sorted(
        [*video_jax_root.rglob("*.py"), *video_jax_root.with_name(package).rglob("*.py")]
    ):
        checksum = zlib.crc32(path.read_bytes().replace(b"\r\n", b"\n"), checksum)
    installed = importlib.metadata.distributions(name="woad-jax")  # none, if run from a checkout
    release = next((distribution.version for distribution in installed), "unreleased")
    return f"{release}+{checksum:08x}"
