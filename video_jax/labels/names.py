"""Matching the names in label files to the videos' files."""

import collections
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from video_jax.errors import InputError, format_truncated_list
from video_jax.labels.text import casefold_text, normalize_text
from video_jax.media.sources import FEATURE_SUFFIXES, VIDEO_SUFFIXES
from video_jax.report.text import unescape_formula

_SUFFIXES = {*VIDEO_SUFFIXES, *FEATURE_SUFFIXES, ".eaf"}
_ABSOLUTE = re.compile(r"/|[a-zA-Z]+:/")
_LAYOUT_PREFIXES = (["videos"], ["features"])  # these do not distinguish videos


class NameMatcher:
    """Resolves a name to a video, regardless of its case, suffix or leading directories."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._by_path = collections.defaultdict(list)
        self._by_stem = collections.defaultdict(list)
        self._by_upload_name = collections.defaultdict(list)
        for name in sorted(self._names):
            key = _get_path_key(name)
            self._by_path[key].append(name)
            self._by_stem[key.rpartition("/")[2]].append(name)
            self._by_upload_name[_get_upload_key(name)].append(name)
        self._matched: dict[str, str] = {}  # by the text in the current file
        # By video, each path that named it and the directories that precede the video's name.
        self._prefixes: dict[str, dict[str, list[str]]] = collections.defaultdict(dict)

    def begin_file(self) -> None:
        """Reset the per-file state, since each label file may use different directories."""
        self._matched.clear()
        for prefixes in self._prefixes.values():
            prefixes.update({text: prefix[-1:] for text, prefix in prefixes.items()})

    def find_video(self, text: str) -> str | None:
        """Return the only known video that `text` matches, or None."""
        candidates, _ = self._list_candidates(text)
        return candidates[0] if len(candidates) == 1 else None

    def match_video(self, text: str, origin: str) -> str:
        """Return the known video that `text` matches, or else `text` without its suffix.

        Raises:
            InputError: If `text` is ambiguous, or a path in another directory named that video.
        """
        if text in self._matched:
            return self._matched[text]
        if not text:
            raise InputError(f"{origin}: no video is named")
        candidates, prefix = self._list_candidates(text)
        name = _require_unique(candidates, text, origin) or _normalize_path(text)
        for other_text, other_prefix in self._prefixes[name].items():
            if any(a != b for a, b in zip(prefix[::-1], other_prefix[::-1], strict=False)):
                raise InputError(
                    f"{origin}: {other_text!r} and {text!r} are different files, but both match"
                    f" the video {name}. Put each video under the path that its labels give."
                )
        self._prefixes[name][text], self._matched[text] = prefix, name
        return name

    def match_upload(self, file_name: str, origin: str) -> str:
        """Return the video of a Label Studio upload, whose name has lost spaces and punctuation."""
        candidates = self._by_upload_name.get(_get_upload_key(file_name), [])
        return _require_unique(candidates, file_name, origin) or self.match_video(file_name, origin)

    def _list_candidates(self, text: str) -> tuple[list[str], list[str]]:
        """Return the videos that `text` matches, and its directories that their names lack."""
        path = _normalize_path(text)
        if exact_names := [name for name in (text, path) if name in self._names]:
            return exact_names[:1], []
        components = _get_path_key(path).split("/")
        for length in range(len(components)):
            if candidates := self._by_path.get("/".join(components[length:])):
                break
        else:  # an absolute path is from the annotator's computer, which has other directories
            is_foreign = len(components) == 1 or _ABSOLUTE.match(path)
            candidates = self._by_stem.get(components[-1]) if is_foreign else None
        prefix = [directory for directory in components[:length] if directory not in ("", ".")]
        return candidates or [], prefix if candidates and prefix not in _LAYOUT_PREFIXES else []


def _require_unique(candidates: list[str], text: str, origin: str) -> str | None:
    if len(candidates) > 1:
        raise InputError(f"{origin}: {text!r} could be any of {format_truncated_list(candidates)}")
    return candidates[0] if candidates else None


def _strip_suffix(name: str) -> str:
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in _SUFFIXES else name


def _normalize_path(text: str) -> str:
    return _strip_suffix(unescape_formula(text).replace("\\", "/"))


def _get_path_key(name: str) -> str:
    # A spreadsheet parses the name 007 as a number, and saves it as 7 or 7.0.
    text = casefold_text(normalize_text(_strip_suffix(name)))
    return re.sub(r"(^|/)0*([0-9]+)(\.0)?$", r"\1\2", text)


def _get_upload_key(name: str) -> str:
    """Apply Django's `get_valid_filename`, as Label Studio does to an upload."""
    return re.sub(r"[^-\w.]", "", _get_path_key(name).rpartition("/")[2].replace(" ", "_"))
