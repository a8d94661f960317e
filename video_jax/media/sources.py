"""Naming and finding videos: files, directories of numbered images, cameras and streams."""

import collections
import dataclasses
import itertools
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from video_jax.errors import InputError, format_truncated_list, wrap_read_errors
from video_jax.files import PathLike, decode_text, list_visible_files

log = logging.getLogger(__name__)

# These have no timestamps, and often have a sibling copy in a container.
RAW_SUFFIXES = frozenset({".264", ".265", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg"})
VIDEO_SUFFIXES = RAW_SUFFIXES | {
    ".3gp", ".asf", ".avi", ".dav", ".dv", ".f4v", ".flv", ".gif", ".m2t", ".m2ts", ".m2v", ".m4v",
    ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm",
    ".wmv", ".y4m",
}  # fmt: skip
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
FEATURE_SUFFIXES = frozenset({".h5", ".hdf5", ".npy", ".npz", ".pt", ".pth", ".safetensors"})
DETECTED = ".detected"  # the stem suffix of the videos and images that detection writes
_KNOWN_SUFFIXES = VIDEO_SUFFIXES | IMAGE_SUFFIXES | FEATURE_SUFFIXES | {
    ".boris", ".csv", ".eaf", ".html", ".json", ".jsonl", ".mat", ".mp3", ".pdf", ".tsv", ".txt",
    ".wav", ".xlsx", ".xml", ".zip",
}  # fmt: skip
_VIDEO_BYTES = 2**20  # a file of this size with an unknown suffix may be a video

# A URL, even with a slash or its scheme left out.
_URL_LIKE = re.compile(r"\w\w:/|\w\w:\S*@|\?.*=")
_HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?")
_UNAMBIGUOUS_HOST = re.compile(r"[0-9]+(\.[0-9]+){3}(:[0-9]+)?|[\w-]+(\.[\w-]+)+")


@dataclasses.dataclass(frozen=True)
class Source:
    """A file, camera or URL to read, and the name that identifies it in all output."""

    name: str
    address: str = dataclasses.field(repr=False)  # may hold a password
    ca_file: str = ""  # the certificates that TLS trusts, in place of the system's
    file_paths: tuple[str, ...] = ()  # a recording's consecutive files, in the directory `address`
    key: str = ""  # the video, in a file with the features of several

    @classmethod
    def parse(cls, text: str, ca_file: PathLike | None = None) -> "Source":
        """Read a source as a user gives it. `door=rtsp://...` names a URL or a camera."""
        name, _, address = text.partition("=")
        ca_file = os.fspath(ca_file or "")
        if name.strip() and not re.search(r"[:/\\]", name) and is_live(address.strip()):
            return cls(name.strip(), address.strip(), ca_file)
        return cls(get_display_name(text), text, ca_file if is_live(text) else "")

    @property
    def is_live(self) -> bool:
        """Whether the source is a camera or a URL."""
        return is_live(self.address)

    @property
    def is_array(self) -> bool:
        """Whether the source is a file of features."""
        is_file = not (self.is_live or self.file_paths)
        return is_file and Path(self.address).suffix.lower() in FEATURE_SUFFIXES


def is_camera(source: str) -> bool:
    """Return whether `source` names a camera on this machine."""
    return bool(re.fullmatch(r"camera:.+|/dev/video[0-9]+", source))


def is_live(source: str) -> bool:
    """Return whether `source` is a camera or a URL."""
    return is_camera(source) or bool(re.match(r"[a-z][a-z0-9+]+://", source, re.IGNORECASE))


def get_display_name(address: str) -> str:
    """Return a name for `address` that is safe to show: for a URL, only its scheme and host.

    Cameras take passwords and tokens in every other part, the path included. The host is left
    out too where it could be part of a password that holds a bare `/`, `?`, `#` or `@`. Of a
    public name only the domain is shown, since tunnels put their tokens in front of it.
    """
    if is_camera(address) and "@" not in address:
        return address
    if not _URL_LIKE.search(address) or address.startswith("file:") or os.path.lexists(address):
        return address
    scheme = re.match(r"\s*([a-z][a-z0-9+]+):/+", address, re.IGNORECASE)
    if scheme is None:
        return "(hidden URL)"
    authority, *rest = re.split(r"[/?#]", address[scheme.end() :])
    host = authority.rpartition("@")[2]
    if any("@" in segment for segment in rest):
        is_host = _UNAMBIGUOUS_HOST.fullmatch(authority)
    elif not rest and host == authority:  # a shell may have truncated the URL inside its password
        is_host = _UNAMBIGUOUS_HOST.fullmatch(host) or re.fullmatch(r"[\w.-]+", host)
    else:
        is_host = _HOST.fullmatch(host)
    host = re.sub(r"^[\w.-]+(?=\.[\w-]+\.[\w-]*[^\W\d][\w-]*\.?(:[0-9]+)?$)", "*", host)
    return f"{scheme[1]}://{host if is_host else '(hidden)'}"


def read_list(path: Path) -> list[str]:
    """Read a file with a source on each line, skipping empty lines and `#` comments."""
    with wrap_read_errors(get_display_name(str(path)), "a list of sources"):
        text, _ = decode_text(path.read_bytes())
    lines = map(str.strip, text.splitlines())
    unquoted = (re.sub(r"""^([^=:]*=\s*)?(["'])(.*)\2$""", r"\1\3", line) for line in lines)
    if not (entries := [line for line in unquoted if line and not line.startswith("#")]):
        raise InputError(f"{path}: lists no source")
    return entries


def make_names_distinct(sources: Iterable[Source]) -> list[Source]:
    """Drop repeated sources, and add `#2`, `#3` and so on to a name that is already used."""
    by_name: dict[str, Source] = {}
    for source in dict.fromkeys(sources):
        numbered = (f"{source.name}#{index}" for index in itertools.count(2))
        name = next(n for n in itertools.chain([source.name], numbered) if n not in by_name)
        by_name[name] = dataclasses.replace(source, name=name)
    return list(by_name.values())


def make_output_stems(sources: Sequence[Source]) -> dict[str, str]:
    """Return a file name for each source's results, by its name.

    Files with equal names are prefixed with their distinguishing directories, as in `hall.0001`.
    Any other names that would clash are numbered.
    """
    paths_by_stem: dict[str, dict[str, tuple[tuple[str, ...], str]]] = collections.defaultdict(dict)
    for source in sources:
        path = Path(os.path.normpath(Path(source.name).absolute()))
        stem = path.name if source.file_paths or source.key else path.stem
        stem = sanitize_file_name(source.name) if source.is_live else stem
        directory = () if source.is_live else path.parent.parts
        paths_by_stem[stem.casefold()][source.name] = directory, stem
    stems: dict[str, str] = {}
    for paths in paths_by_stem.values():
        directories = {directory for directory, _ in paths.values()}
        depth = next(
            depth
            for depth in itertools.count()
            if len({components[::-1][:depth] for components in directories}) == len(directories)
        )
        for name, (directory, stem) in paths.items():
            stems[name] = ".".join([*directory[1:][::-1][:depth][::-1], stem])
    used: set[str] = set()
    for source in sources:
        stem = stems.pop(source.name)
        numbered = (f"{stem}-{index}" if index > 1 else stem for index in itertools.count(1))
        stems[source.name] = next(option for option in numbered if option.casefold() not in used)
        used.add(stems[source.name].casefold())
    return stems


def sanitize_file_name(text: str) -> str:
    """Replace each run of characters other than letters, digits and combining marks by `_`."""
    groups = itertools.groupby(text, lambda c: c == "_" or unicodedata.category(c)[0] in "LMN")
    return "".join("".join(run) if is_kept else "_" for is_kept, run in groups)


def list_numbered_images(directory: Path) -> list[Path]:
    """List the images in `directory` whose names end in a number, in numeric order."""
    files = list_visible_files(directory)
    return [path for path in files if path.parent == directory and _is_numbered(path)]


def _is_numbered(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and path.stem[-1:].isdecimal()


def find_videos(directory: Path) -> dict[str, Path]:
    """Find the videos below `directory`, and name each by its relative path without the suffix."""
    files = list_visible_files(directory)
    videos = [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES]
    muxed = {path.with_suffix("") for path in videos if path.suffix.lower() not in RAW_SUFFIXES}
    unknown = [p for p in files if p.suffix.lower() not in _KNOWN_SUFFIXES and p.is_file()]
    raw = (path for path in videos if path.suffix.lower() in RAW_SUFFIXES)
    skipped = {path for path in unknown if path.stat().st_size >= _VIDEO_BYTES}
    skipped |= {path for path in raw if path.with_suffix("") in muxed}
    if skipped:
        names = format_truncated_list(sorted(skipped))
        log.warning("Skipping %s: a video's raw copy, or not named as a video.", names)
    # Images in a video's directory, or in an ancestor of it, are thumbnails.
    ancestors = {parent for path in videos for parent in path.parents}
    image_directories = collections.Counter(path.parent for path in files if _is_numbered(path))
    inputs = (p for p in videos if p not in skipped and not p.stem.endswith(DETECTED))
    stems_and_paths = [(path.with_suffix(""), path) for path in inputs]
    stems_and_paths += [(path, path) for path in image_directories if path not in ancestors]
    by_name: dict[str, Path] = {}
    for stem, path in stems_and_paths:
        relative = stem.relative_to(directory).as_posix()
        name = directory.resolve().name if stem == directory else relative
        if by_name.setdefault(name, path) != path:
            raise InputError(f"{by_name[name]} and {path} would both be named {name}: rename one")
    return by_name


def require_videos(path: Path) -> dict[str, Path]:
    """Return the video file `path`, or the videos in that directory, by name. Raise if none."""
    if path.is_file():
        return {path.stem: path}
    if not (videos := find_videos(path)):
        cause = "holds no videos" if path.exists() else "no such file"
        raise InputError(f"{get_display_name(str(path))}: {cause}")
    return videos
