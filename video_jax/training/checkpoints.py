"""Orbax checkpoints. Each holds the run's metadata, the weights, and the rest of the state."""

import contextlib
import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from video_jax.errors import (
    InputError,
    format_truncated_list,
    suppress_abandoned_reads,
    wrap_read_errors,
)
from video_jax.files import read_versioned_json
from video_jax.migrations.runs import nest_v1_state, unnest_v1_state
from video_jax.training.run_directory import CHECKPOINTS, FORMAT_VERSION, Metadata
from video_jax.training.trainer import TrainState

_OVERHEAD_BYTES = 500_000  # for metadata


@contextlib.contextmanager
def _preserve_root_logger() -> Iterator[None]:
    """Stop Orbax's logging from calling `basicConfig`, as it does if the root has no handler."""
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)


with _preserve_root_logger():
    import orbax.checkpoint as ocp


def find_latest_iteration(workdir: Path) -> int | None:
    """Return the iteration of the latest checkpoint. Orbax numbers only complete ones."""
    return max(_list_iterations(workdir), default=None)


def _list_iterations(workdir: Path) -> list[int]:
    names = (path.name for path in (workdir / CHECKPOINTS).glob("*"))
    return sorted(int(name) for name in names if name.isdecimal())


@contextlib.contextmanager
def open_writer(workdir: Path, metadata: Metadata, keep: int = 1) -> Iterator[Callable[..., None]]:
    """Yield a function that takes an iteration and named trees, and saves them in the background.

    Each is saved in `workdir` with `metadata`. The latest `keep` are retained (0: all), and one is
    deleted only after a later one is complete. Exiting waits until the last is on disk.
    """
    directory = (workdir / CHECKPOINTS).resolve()
    options = ocp.CheckpointManagerOptions(max_to_keep=keep or None, cleanup_tmp_directories=True)
    started_iterations: list[int] = []

    @contextlib.contextmanager
    def wrap_save_errors() -> Iterator[None]:
        try:
            yield
        except ValueError as error:  # how TensorStore reports a full disk
            cause = str(error).partition(" [")[0]
            raise InputError(
                f"{directory}: iteration {started_iterations[-1]} could not be saved ({cause})"
            ) from error

    def save(iteration: int, **trees: Any) -> None:
        with wrap_save_errors():
            manager.wait_until_finished()
        # Orbax would fail too, but with pages of tracebacks from its threads.
        required_bytes = _OVERHEAD_BYTES + sum(leaf.nbytes for leaf in jax.tree.leaves(trees))
        if (free_bytes := shutil.disk_usage(workdir).free) < required_bytes:
            raise InputError(
                f"{directory}: iteration {iteration} needs {required_bytes / 1e6:.1f} MB, but the"
                f" disk has {free_bytes / 1e6:.1f} MB free. Free some space, and the same command"
                " resumes from the last checkpoint."
            )
        started_iterations.append(iteration)
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        arguments = ocp.args.Composite(card=ocp.args.JsonSave(metadata), **items)
        with wrap_save_errors():
            manager.save(iteration, args=arguments)

    # Orbax's threads log too, so the root logger is guarded for as long as they may run.
    with _preserve_root_logger():
        manager = ocp.CheckpointManager(directory, options=options)
        try:
            yield save
        finally:
            with wrap_save_errors():
                manager.close()


def split_state(state: TrainState) -> dict[str, Any]:
    """Divide `state` into a checkpoint's `weights`, and the `rest` that only resuming needs."""
    rest = {"step": state.step, "key": state.key, "optimizer": state.optimizer}
    if state.average is not None:
        rest["weights"] = {"params": state.weights["params"]}
    if state.miner is not None:
        rest["miner"] = state.miner
    return {"weights": state.final_weights, "rest": rest}


def restore_state(workdir: Path, shapes: TrainState, sharding: jax.sharding.Sharding) -> TrainState:
    """Read the latest state in `workdir`, which has `shapes`, onto `sharding`."""
    directory = workdir / CHECKPOINTS / str(find_latest_iteration(workdir))
    items = split_state(shapes)
    weights = restore_tree(workdir, "weights", items["weights"], sharding)
    if read_versioned_json(directory / "card/metadata", FORMAT_VERSION)["format_version"] == 1:
        name = "state" if (directory / "state").exists() else "rest"
        rest = unnest_v1_state(restore_tree(workdir, name, nest_v1_state(items["rest"]), sharding))
    else:
        rest = restore_tree(workdir, "rest", items["rest"], sharding)
    unaveraged = rest.pop("weights", {})
    average = weights["params"] if unaveraged else None
    return TrainState(weights=weights | unaveraged, average=average, **rest)


def restore_tree(
    workdir: Path,
    name: str,
    template: Any = None,
    sharding: jax.sharding.Sharding | None = None,
    iteration: int | None = None,
) -> Any:
    """Read the tree `name` of checkpoint `iteration` (default: latest) of `workdir` to `sharding`.

    `template` gives its structure and shapes. Without it, the tree is returned as dictionaries.
    """
    if not (iterations := _list_iterations(workdir)):
        raise InputError(f"{workdir}: has no checkpoint yet; train it first")
    if (iteration := iterations[-1] if iteration is None else iteration) not in iterations:
        available = format_truncated_list(iterations, 20)
        raise InputError(
            f"{workdir}: has no iteration {iteration}, only {available}."
            " train.keep_checkpoints keeps more."
        )
    sharding = sharding or jax.device_put(0, jax.local_devices()[0]).sharding
    path = (workdir / CHECKPOINTS / str(iteration) / name).resolve()
    with wrap_read_errors(path, "a complete checkpoint of this run"), _preserve_root_logger():
        checkpointer = ocp.PyTreeCheckpointer()
        template = checkpointer.metadata(path).item_metadata.tree if template is None else template
        target = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), template
        )
        restore_args = ocp.checkpoint_utils.construct_restore_args(target)
        # Checkpoints of format version 1 hold a statistic that no model has now.
        arguments = ocp.args.PyTreeRestore(target, restore_args, partial_restore=True)
        with suppress_abandoned_reads():
            return checkpointer.restore(path, args=arguments)
