"""The training loop: resuming, progress, logs and checkpoints."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from video_jax.errors import InputError
from video_jax.interrupts import defer_interrupts
from video_jax.progress import show_progress
from video_jax.training import checkpoints, devices, run_directory
from video_jax.training.metric_log import MetricLog
from video_jax.training.trainer import Trainer, TrainState, Weights

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How long to train, and how often to log and save, in iterations."""

    iterations: int
    log_every: int
    checkpoint_every: int
    keep_checkpoints: int
    profile: bool
    # Maps the weights to further metrics, every `validate_every` iterations and after the last.
    validate: Callable[[Weights], Mapping[str, float]] | None = None
    validate_every: int = 0

    @classmethod
    def from_config(cls, train: Any, iterations: int) -> "Schedule":
        """Build the schedule from `config.train` and the number of iterations."""
        return cls(
            iterations,
            train.log_every,
            train.checkpoint_every,
            train.keep_checkpoints,
            train.profile,
        )


def fit(
    trainer: Trainer, schedule: Schedule, workdir: Path, metadata: run_directory.Metadata
) -> Weights:
    """Train to the end of `schedule`, from any checkpoint, and return the final weights.

    Args:
        trainer: The method.
        schedule: When to log, save and stop.
        workdir: The claimed directory of the run.
        metadata: What `run.json` and each checkpoint store.
    """
    devices.log_devices()
    sharding = devices.get_replicated_sharding(trainer.mesh)
    completed = checkpoints.find_latest_iteration(workdir)
    if completed is None:
        state = trainer.create_state()
    elif completed > schedule.iterations:
        raise InputError(
            f"{workdir}: has already taken {completed} iterations, more than"
            f" train.steps={schedule.iterations}. Choose another --workdir."
        )
    elif completed == schedule.iterations:
        log.info("%s: is already trained.", workdir)
        shapes = trainer.get_state_shapes().final_weights
        weights = checkpoints.restore_tree(workdir, "weights", shapes, sharding)
        run_directory.write_metadata(workdir, metadata)
        return weights
    else:
        log.info("Resuming %s at iteration %d.", workdir, completed)
        state = checkpoints.restore_state(workdir, trainer.get_state_shapes(), sharding)
    run_directory.write_metadata(workdir, metadata)
    return _run_iterations(
        trainer, state, completed or 0, schedule, workdir, metadata
    ).final_weights


def fit_in_memory(trainer: Trainer, iterations: int, on_iteration: Callable[[], Any]) -> Weights:
    """Run `trainer` for `iterations` without saving, and call `on_iteration` after each."""
    state = trainer.create_state()
    with contextlib.closing(trainer.iterate(state, 0)) as steps:
        queued = None
        for _ in range(iterations):
            state, metrics = next(steps)
            jax.block_until_ready(queued)  # so that only one iteration is queued
            queued = metrics
            on_iteration()
    return state.final_weights


def _run_iterations(
    trainer: Trainer,
    state: TrainState,
    completed: int,
    schedule: Schedule,
    workdir: Path,
    metadata: run_directory.Metadata,
) -> TrainState:
    is_leader = jax.process_index() == 0
    with contextlib.ExitStack() as stack:
        interrupt = stack.enter_context(defer_interrupts())
        steps = stack.enter_context(contextlib.closing(trainer.iterate(state, completed)))
        save = stack.enter_context(
            checkpoints.open_writer(workdir, metadata, schedule.keep_checkpoints)
        )
        metric_log = None
        if is_leader:
            metric_log = MetricLog(workdir, completed, metadata["config"])
            stack.callback(metric_log.close)
        if schedule.profile:
            stack.enter_context(jax.profiler.trace(workdir / "profile"))
        progress = stack.enter_context(
            show_progress(
                "Training",
                initial=completed,
                total=schedule.iterations,
                disable=not is_leader,
                smoothing=0.1,
            )
        )
        unlogged: list[Mapping[str, Any]] = []
        end_time = time.perf_counter()
        for iteration in range(completed + 1, schedule.iterations + 1):
            state, metrics = next(steps)
            # Checking the previous loss leaves one iteration queued, so the device stays busy.
            if unlogged and not np.isfinite(np.asarray(unlogged[-1]["loss"])):
                raise _make_divergence_error(workdir, iteration - 1)
            start_time, end_time = end_time, time.perf_counter()
            unlogged.append({**metrics, "seconds": end_time - start_time})
            progress.update()
            is_last = iteration == schedule.iterations
            should_log = iteration % schedule.log_every == 0
            should_stop = _is_set_in_any_process(interrupt.is_set(), can_gather=should_log)
            should_save = should_stop or is_last or iteration % schedule.checkpoint_every == 0
            validation, every = {}, schedule.validate_every
            if schedule.validate and every and (is_last or iteration % every == 0):
                validation = dict(schedule.validate(state.final_weights))
                end_time = time.perf_counter()
            if should_log or should_save or validation:
                rows = jax.device_get(unlogged)
                means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
                if not np.isfinite(means["loss"]) or (should_save and not _is_finite(state)):
                    raise _make_divergence_error(workdir, iteration)
                unlogged.clear()
                progress.set_postfix(loss=f"{means['loss']:.3f}", refresh=False)
                if metric_log:
                    metric_log.write(iteration, means | validation)
            if should_save:
                save(iteration, **checkpoints.split_state(state))
            if should_stop:
                break
    if should_stop:
        log.info("Saved iteration %d. The same command resumes from there.", iteration)
        raise KeyboardInterrupt
    return state


def _is_set_in_any_process(flag: bool, can_gather: bool) -> bool:
    """Return whether the stop `flag` is set in any process.

    All hosts must stop at the same iteration, so the flag is all-gathered, on logging iterations
    only.
    """
    if jax.process_count() == 1:
        return flag
    return can_gather and bool(multihost_utils.process_allgather(np.array(flag)).any())


@jax.jit
def _is_finite(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def _make_divergence_error(workdir: Path, iteration: int) -> InputError:
    return InputError(
        f"{workdir}: the loss diverged at iteration {iteration}, and that state was not saved."
        " Lower train.learning_rate, and choose another --workdir."
    )
