"""The device mesh: parameters are replicated, and batches are split along their first axis."""

import contextlib
import functools
import itertools
import logging
import os
import re
import signal
import threading
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from video_jax.errors import wrap_read_errors
from video_jax.interrupts import call_interruptibly
from video_jax.networks.matmul import BFLOAT16, use_full_precision

log = logging.getLogger(__name__)

_BARRIER_IDS = itertools.count()  # each barrier needs a unique key
_BARRIER_TIMEOUT_MS = 7 * 24 * 3600 * 1000


def join_cluster() -> None:
    """Join other processes, if `WOAD_DISTRIBUTED` is set. Call it before any JAX work.

    The variable is `auto` where JAX finds the cluster itself (TPU pods, Slurm, MPI), and otherwise
    `host:port,processes,index`.
    """
    if not (setting := os.environ.get("WOAD_DISTRIBUTED")) or jax.distributed.is_initialized():
        return
    with wrap_read_errors(
        "WOAD_DISTRIBUTED", "auto, or a running cluster's host:port,processes,index"
    ):
        initialize = functools.partial(jax.distributed.initialize)
        if setting != "auto":
            address, count, index = setting.split(",")
            initialize = functools.partial(
                initialize, address, int(count), int(index), coordinator_bind_address=address
            )
        call_interruptibly(initialize)
    if threading.current_thread() is threading.main_thread():
        # JAX's preemption service has replaced the handler, without Python's knowledge.
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)


def is_follower() -> bool:
    """Return whether this process is in a cluster and has an index > 0, without starting JAX."""
    return jax.distributed.is_initialized() and jax.process_index() > 0


def wait_for_all(name: str) -> None:
    """Wait until every process has reached the barrier called `name`, however long one takes.

    A collective on the devices would time out within a minute.
    """
    if jax.process_count() > 1:
        from orbax.checkpoint import multihost

        wait, key = multihost.get_barrier_sync_fn(), f"{name} {next(_BARRIER_IDS)}"
        call_interruptibly(lambda: wait(key=key, timeout_ms=_BARRIER_TIMEOUT_MS))


@functools.cache
def log_devices() -> None:
    """Log the devices, such as `4 x Tesla T4`, when a process begins to work with them."""
    name, count = jax.devices()[0].device_kind.replace("cpu", "CPU"), jax.device_count()
    hosts = f", in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    log.info("Device: %s%s%s.", f"{count} x " * (count > 1), name, hosts)


def create_mesh() -> Mesh:
    """Return a mesh of all the devices, with one axis."""
    return Mesh(np.array(jax.devices()), ("data",))


def get_replicated_sharding(mesh: Mesh) -> NamedSharding:
    """Return the sharding that replicates an array on every device."""
    return NamedSharding(mesh, PartitionSpec())


def get_row_sharding(mesh: Mesh) -> NamedSharding:
    """Return the sharding that splits an array's first axis over the devices."""
    return NamedSharding(mesh, PartitionSpec("data"))


def replicate_tree(tree: Any, mesh: Mesh) -> Any:
    """Copy host arrays that every process holds to every device, with no exchange between them."""
    put = functools.partial(jax.make_array_from_process_local_data, get_replicated_sharding(mesh))
    return jax.tree.map(lambda leaf: put(np.asarray(leaf)), tree)


def split_rows(
    shape: tuple[int, ...], read_rows: Callable[[range], np.ndarray], mesh: Mesh
) -> jax.Array:
    """Build an array of `shape`, sharded over `mesh`. `read_rows` is called for local rows."""

    def read_shard(index: Any) -> np.ndarray:
        return read_rows(range(shape[0])[index[0]])

    return jax.make_array_from_callback(shape, get_row_sharding(mesh), read_shard)


def stack_rows(
    create_rows: Callable[[list[int]], Iterable[Any]], row_count: int, mesh: Mesh
) -> Any:
    """Stack `row_count` trees and shard them over `mesh`. `create_rows` makes the local ones."""
    sharding = get_row_sharding(mesh)
    indices = sharding.addressable_devices_indices_map((row_count,)).values()
    rows = (row for index in indices if index for row in range(row_count)[index[0]])
    trees = create_rows(sorted(rows))
    return jax.tree.map(
        lambda *leaves: jax.make_array_from_process_local_data(sharding, np.stack(leaves)), *trees
    )


def split_array(array: Any, mesh: Mesh) -> jax.Array:
    """Split by rows an array that every process holds in full."""
    host_array = np.asarray(array)
    return split_rows(host_array.shape, lambda rows: host_array[rows.start : rows.stop], mesh)


def use_precision(precision: str, device: Any = None) -> contextlib.AbstractContextManager[Any]:
    """Return a context that applies `train.precision`, as far as the device supports it.

    Sums and weights always stay float32. `device` is by default the first.
    """
    device = device or jax.devices()[0]
    # NVIDIA GPUs have bfloat16 from compute capability 8. AMD GPUs report a name, and all have it.
    capability = str(getattr(device, "compute_capability", ""))
    lacks_bfloat16 = re.fullmatch(r"[1-7]\.[0-9]+", capability)
    if precision == "bfloat16" and lacks_bfloat16:
        log.warning("%s has no bfloat16, so training is in float32.", device.device_kind)
    uses_bfloat16 = precision == "bfloat16" or (precision == "auto" and device.platform != "cpu")
    if uses_bfloat16 and not lacks_bfloat16:
        return jax.default_matmul_precision(BFLOAT16)
    return use_full_precision(device.platform)


def round_up(count: int, multiple: int) -> int:
    """Round `count` up to a multiple."""
    return -(-count // multiple) * multiple


def allocate_aligned(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """Return zeros at an address divisible by 64, which XLA on a CPU can use without a copy."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
