"""Converting the keyframe indexes and summaries of format version 1."""

import logging
from pathlib import Path
from typing import Any

from video_jax.media.sources import Source, get_display_name
from video_jax.migrations.stores import upgrade_fingerprint
from video_jax.output_provenance import find_free_path

log = logging.getLogger(__name__)


def upgrade_index(index: dict[str, Any], source: Source) -> dict[str, Any]:
    """Return the content of a `keyframes.json` in the current schema, for a run on `source`.

    Version 1 has no checksums and a shorter fingerprint. It may also lack shots, and name a live
    source by its whole URL, which may contain a password.
    """
    if index["format_version"] > 1:
        return index
    name, fingerprint = index["source"], index["fingerprint"]
    if name != source.name:
        name = get_display_name(name)
    if not source.is_live:
        fingerprint = upgrade_fingerprint(fingerprint, Path(source.address))
    return {"shots": [], "checksums": {}, **index, "source": name, "fingerprint": fingerprint}


def back_up_v1_summary(summary: Path, shot_list: Path) -> None:
    """Rename the files of a version 1 summary, which has no record that would reveal an edit."""
    for path in filter(Path.exists, (summary, shot_list)):
        suffix = path.name.removeprefix(summary.stem)
        backup = find_free_path(path.with_name(f"{summary.stem}.previous{suffix}"))
        log.warning("%s: may have been edited, so it is renamed to %s.", path, backup.name)
        path.rename(backup)
