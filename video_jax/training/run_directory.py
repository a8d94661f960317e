"""A run's directory: finding it, claiming it, and the metadata that describes its checkpoints."""

import contextlib
import json
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from video_jax.config_schema import Schema, flatten
from video_jax.errors import InputError, wrap_read_errors
from video_jax.files import (
    compute_digest,
    lock_directory,
    read_versioned_json,
    require_local_path,
    write_json,
)
from video_jax.migrations.runs import migrate_run
from video_jax.training import devices
from video_jax.training.code_version import compute_code_version

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
METADATA, CHECKPOINTS, METRIC_LOG = "run.json", "checkpoints", "metrics.jsonl"
RESULTS, REPORT, MINED_LABELS = "results.json", "report.html", "mined_labels.npz"
RUNS = Path("runs")
# These change how long a run trains, or how it is monitored and scored, but not what it learns.
_FREE_FIELDS = (
    "train.steps",
    "train.log_every",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.profile",
    "eval.",
    "data.source",
)
# A run's checksums of its data detect any change in what these paths lead to.
_PATH_FIELDS = "data.root", "data.labels", "data.split_from"

Metadata = dict[str, Any]  # the content of run.json


def find_default_workdir(
    schema: Schema, source: str, config: ConfigDict, runs: Path = RUNS
) -> Path:
    """Return the directory under `runs` that holds the run of `config`, or else a new path for it.

    A new name is the stem of the config file `source` and a hash of the fields. Other releases
    hash other fields, so their runs are found by their stored configs.
    """
    stem = Path(source).stem
    new_path = runs / f"{stem}-{compute_digest(_select_fields(config))[:8]}"
    for directory in () if new_path.exists() else sorted(runs.glob(f"{stem}-????????")):
        with contextlib.suppress(InputError):  # a damaged run, or one of another kind
            stored = read_metadata(directory, schema)["config"]
            if not _list_config_changes(stored, config) and _has_same_paths(stored, config):
                return directory
    return new_path


def _has_same_paths(stored: ConfigDict, config: ConfigDict) -> bool:
    """Compare the paths of two configs. If the project has moved, relative paths must match."""
    stored_paths, typed_paths = flatten(stored), flatten(config)
    resolved_paths = flatten(_make_paths_absolute(config))
    return all(
        stored_paths[name] == resolved_paths[name]
        or (stored_paths[name].endswith(f"/{Path(typed_paths[name])}")
            and not Path(stored_paths[name]).exists())
        for name in _PATH_FIELDS
        if name in typed_paths
    )  # fmt: skip


def _make_paths_absolute(config: ConfigDict) -> dict[str, Any]:
    fields = config.to_dict()
    fields["data"]["root"] = str(root := Path(config.data.root).expanduser().absolute())
    if not (root / (labels := Path(config.data.labels).expanduser())).exists():
        fields["data"]["labels"] = str(labels.absolute()) if config.data.labels else ""
    return fields


def create_metadata(
    schema: Schema, config: ConfigDict, data: Mapping[str, Any], **fields: Any
) -> Metadata:
    """Build a run's metadata.

    Args:
        schema: That of `config`.
        config: Its paths are stored as absolute, so that the run can be scored from anywhere.
        data: What distinguishes the training data from another run's.
        **fields: Further keys.
    """
    return {
        "format_version": FORMAT_VERSION,
        "kind": schema.kind,
        "code": compute_code_version(schema.package),
        "config": _make_paths_absolute(config),
        **fields,
        "data": data,
    }


def check_scoring_overrides(
    config: ConfigDict, overrides: Mapping[str, Any], *sections: str
) -> dict[str, Any]:
    """Return the `overrides` with which to score a run of `config`.

    They may change `data.`, `eval.` and `sections`. Another root implies its own label file.
    """
    if fixed := [name for name in overrides if not name.startswith(("data.", "eval.", *sections))]:
        raise InputError(f"config.{fixed[0]}: training fixed it, so it can't change for scoring")
    root, labels = Path(overrides.get("data.root", config.data.root)), Path(config.data.labels)
    is_same_root = root.expanduser().resolve() == Path(config.data.root).resolve()
    if is_same_root or (not labels.is_absolute() and (root.expanduser() / labels).exists()):
        return dict(overrides)
    return {"data.labels": "", **overrides}


def read_kind(workdir: Path) -> str:
    """Return the kind of the run in `workdir`."""
    return str(_read_stored_metadata(workdir).get("kind"))


def read_metadata(workdir: Path, schema: Schema) -> Metadata:
    """Read and migrate the `run.json` of a run of `schema`. Its `config` is a ConfigDict."""
    metadata = _read_stored_metadata(workdir)
    if (kind := metadata.get("kind")) != schema.kind:
        raise InputError(f"{workdir}: holds a run of kind {kind!r}, not {schema.kind!r}")
    with wrap_read_errors(workdir / METADATA, "a run's metadata"):
        metadata = migrate_run(metadata)
        try:
            return metadata | {"config": schema.restore(metadata["config"])}
        except InputError as error:
            raise InputError(f"{workdir / METADATA}: {error}") from None


def _read_stored_metadata(workdir: Path) -> Metadata:
    require_local_path(workdir)
    if not (workdir / METADATA).is_file():
        raise InputError(f"{workdir}: not a run folder (it has no {METADATA})")
    metadata = read_versioned_json(workdir / METADATA, FORMAT_VERSION)
    if not all(isinstance(metadata.get(name), dict) for name in ("config", "data")):
        raise InputError(f"{workdir / METADATA}: is damaged; it lacks its config or its data")
    return metadata


def write_metadata(workdir: Path, metadata: Metadata) -> None:
    """Write `run.json`, from the first process only."""
    if jax.process_index() == 0:
        write_json(workdir / METADATA, metadata)


def refuse_other_run(workdir: Path, schema: Schema, config: Mapping[str, Any]) -> None:
    """Raise unless `workdir` is free, or holds a run of `schema` with this `config`."""
    require_local_path(workdir)
    if (workdir / METADATA).exists():
        stored = read_metadata(workdir, schema)["config"]
        return _refuse_changes(workdir, "config", _list_config_changes(stored, config))
    for name in (CHECKPOINTS, METRIC_LOG, RESULTS, REPORT, MINED_LABELS):
        if (workdir / name).exists():
            raise InputError(
                f"{workdir}: has a {name} but no {METADATA}. Choose another --workdir."
            )


@contextlib.contextmanager
def claim_directory(
    workdir: Path, schema: Schema, metadata: Metadata, get_v1_data: Callable[[], Mapping[str, Any]]
) -> Iterator[Metadata]:
    """Lock `workdir` for this run, and yield the metadata to store. Refuse another run's.

    Args:
        workdir: The run's directory.
        schema: That of the run's config.
        metadata: That of the run to begin or resume.
        get_v1_data: Returns its `data` as format version 1 had it, to compare with such a run.
    """
    refuse_other_run(workdir, schema, metadata["config"])
    with contextlib.ExitStack() as stack:
        if jax.process_index() == 0:
            stack.enter_context(lock_directory(workdir))
        refuse_other_run(workdir, schema, metadata["config"])  # it may have been claimed meanwhile
        if (workdir / METADATA).exists():
            stored = read_metadata(workdir, schema)
            data = get_v1_data() if stored["format_version"] == 1 else metadata["data"]
            differences = _list_differences(stored["data"], data)
            differences = [
                re.sub(r"^checksums\.(.*?):.*", r"its \1", change) for change in differences
            ]
            _refuse_changes(workdir, "training data", differences)
            if stored["code"] != metadata["code"]:
                log.warning(
                    "%s: was trained by other code (%s, and this is %s), and keeps what it learnt."
                    " To train with this code, choose another --workdir or delete that folder.",
                    workdir, stored["code"] or "an earlier release", metadata["code"],
                )  # fmt: skip
            metadata = metadata | {"code": stored["code"]}
        else:
            write_metadata(workdir, metadata)
        devices.wait_for_all("claimed")  # some may have prepared their data for much longer
        yield metadata
        devices.wait_for_all("finished")  # the first also writes the report


def _select_fields(config: ConfigDict | Mapping[str, Any], *excluded: str) -> dict[str, Any]:
    fields = flatten(config).items()
    return {name: value for name, value in fields if not name.startswith(_FREE_FIELDS + excluded)}


def _list_config_changes(old: ConfigDict, new: ConfigDict | Mapping[str, Any]) -> list[str]:
    return _list_differences(*(_select_fields(config, *_PATH_FIELDS) for config in (old, new)))


def _list_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Describe each field that differs once stored as JSON, as "name: old, now new"."""
    old, new = (json.loads(json.dumps(flatten(fields))) for fields in (old, new))
    names = [name for name in sorted(old.keys() | new.keys()) if old.get(name) != new.get(name)]
    return [f"{name}: {old.get(name)!r}, now {new.get(name)!r}" for name in names]


def _refuse_changes(workdir: Path, subject: str, differences: list[str]) -> None:
    if differences:
        raise InputError(
            f"{workdir}: holds another run, whose {subject} differs ({'; '.join(differences)})."
            " Choose another --workdir."
        )
