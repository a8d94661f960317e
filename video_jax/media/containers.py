"""Opening a file, a camera or a URL with PyAV, and inspecting its streams."""

import re
import sys
import urllib.parse
from pathlib import Path
from typing import Any

import av

from video_jax.errors import InputError
from video_jax.limits import MAX_PIXELS, MAX_SIDE
from video_jax.media import sources

SILENCE_SECONDS = 10.0  # a live source that sends no video for this long is down
_HLS_READ_TIMEOUT = 30.0  # its segments come up to ten seconds apart
_CAMERA_FORMATS = {"darwin": "avfoundation", "win32": "dshow"}
_CAMERA_OPTIONS = {"size": "video_size", "rate": "framerate", "format": "input_format"}
_NO_ANSWER = "no answer"
_ENDLESS_BYTES = 2**31 - 1  # some cameras state such a length for a stream that has none
# Retrying would not fix these, and a camera may lock an account after repeated failures.
_PERMANENT_ERRORS = (
    av.error.HTTPUnauthorizedError,
    av.error.HTTPForbiddenError,
    av.error.ProtocolNotFoundError,
    av.error.PermissionError,
)


class SourceDownError(InputError):
    """A camera or URL is unavailable, perhaps temporarily."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name}: can't be opened as video ({cause})")
        self.cause = cause


def get_timeout(address: str) -> float:
    """Return the seconds without video after which a live source counts as down."""
    return _HLS_READ_TIMEOUT if ".m3u8" in address.lower() else SILENCE_SECONDS


def open_container(address: str, name: str, resuming: bool = False, ca_file: str = "") -> Any:
    """Open the file, camera or URL `address`. Errors call it `name`, which has no credentials.

    With `resuming`, HLS starts at its newest segment, since the others may have been read.
    `ca_file` holds the certificates that TLS trusts, instead of the system's.
    """
    options: dict[str, Any] = {}
    uses_tls = False
    if sources.is_camera(address):
        target, options["format"], options["container_options"] = _parse_camera(address)
    elif sources.is_live(address):
        scheme, _, rest = address.partition(":")
        target, options["timeout"] = f"{scheme.lower()}:{rest}", get_timeout(address)
        # PyAV warns of any setting that the source's format does not have.
        settings = options["container_options"] = {"analyzeduration": "500000"}  # µs; else 5 s
        if target.startswith("rtsp"):  # UDP loses packets, and firewalls stop it silently
            settings["rtsp_flags"] = "prefer_tcp"
        if resuming:
            settings["live_start_index"] = "-1"
        from video_jax.media import tls

        if uses_tls := scheme.lower() in tls.DEFAULT_PORTS:
            ca_file = ca_file or tls.get_default_ca_file()
            if ca_file and ".m3u8" in address.lower():
                options["io_open"] = tls.HlsDownloader(ca_file, SILENCE_SECONDS)
                settings |= {"http_persistent": "0", "http_multiple": "0"}
            elif ca_file:
                settings["ca_file"] = ca_file
    else:
        # The prefix stops a name from being read as a protocol, and a playlist from fetching URLs.
        target = f"file:{address}"
        if Path(address).is_file() and not Path(address).stat().st_size:
            raise InputError(f"{name}: the file is empty")
    try:
        return av.open(target, **options)
    except (av.FFmpegError, ValueError) as error:
        failure = SourceDownError(name, describe_error(error))
        is_permanent = isinstance(error, _PERMANENT_ERRORS) or not isinstance(error, av.FFmpegError)
    may_be_certificate = uses_tls and not is_permanent and failure.cause != _NO_ANSWER
    if cause := may_be_certificate and tls.find_certificate_error(target, ca_file, SILENCE_SECONDS):
        raise InputError(
            f"{name}: its TLS certificate is not trusted ({cause}). To trust a camera's own"
            " certificate, name it with --ca-file."
        )
    # Raised outside `except`, since the original error holds the URL and would be chained.
    raise InputError(str(failure)) if is_permanent or not sources.is_live(address) else failure


def describe_error(error: Exception) -> str:
    """Return the cause of a PyAV `error`, without the URL that its message contains."""
    if isinstance(error, av.error.ExitError):  # how PyAV's timeout ends a call
        return _NO_ANSWER
    return getattr(error, "strerror", "not a valid name")


def select_video_stream(container: Any, name: str) -> Any:
    """Return the video stream that a player would show."""
    flags = av.stream.Disposition
    streams = [s for s in container.streams.video if not s.disposition & flags.attached_pic]
    if not streams or container.format.name == "tty":  # FFmpeg would render text
        raise SourceDownError(name, "it has no video stream")
    stream = max(streams, key=lambda s: (s.frames != 1, bool(s.disposition & flags.default)))
    if (codec := stream.codec_context) is None:
        raise InputError(f"{name}: FFmpeg has no decoder for its video")
    check_size(codec.width, codec.height, name)
    return stream


def check_size(width: int, height: int, name: object) -> None:
    """Raise InputError, naming `name`, if `width` x `height` exceeds the frame size limits."""
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise InputError(
            f"{name}: frames of {width}x{height} are above the limit of {MAX_PIXELS} pixels,"
            f" or of {MAX_SIDE} a side"
        )


def has_clock(container: Any) -> bool:
    """Return whether frames carry timestamps. For raw streams and MJPEG, FFmpeg generates them."""
    raw = container.format.flags & av.format.Flags.no_timestamps.value
    return not (raw or container.format.name.endswith(("_pipe", "image2")))


def get_total_duration(container: Any) -> float | None:
    """Return the declared duration of `container` in seconds, including its audio."""
    return container.duration / av.time_base if (container.duration or 0) > 0 else None


def get_duration(container: Any, stream: Any) -> float | None:
    """Return the declared duration of `stream` in seconds, or else that of `container`."""
    total, length = get_total_duration(container), float((stream.duration or 0) * stream.time_base)
    # Matroska has no field for it, so muxers write a tag.
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        length = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    return min(length, total) if length > 0 and total else total


def is_recording(container: Any) -> bool:
    """Return whether an open URL is a file, which is finite and can be read at any speed."""
    name, duration = container.format.name, get_total_duration(container)
    if name in ("hls", "dash", "rtsp", "mpjpeg"):  # their sizes are not those of the video
        return duration is not None
    size = max(container.size or 0, 0)
    if duration is None:
        return 0 < size < _ENDLESS_BYTES
    return size > 0 or not name.startswith("mov")  # live MP4 states its first fragment's length


def _parse_camera(address: str) -> tuple[str, str, dict[str, str]]:
    """Return FFmpeg's device, driver and options for `camera:0?size=1280x720&rate=30`."""
    device, _, query = address.removeprefix("camera:").partition("?")
    driver = _CAMERA_FORMATS.get(sys.platform, "v4l2")
    parameters = dict(urllib.parse.parse_qsl(query, keep_blank_values=True))
    if unknown := parameters.keys() - _CAMERA_OPTIONS:
        raise InputError(f"{address}: a camera takes size, rate and format, not {min(unknown)}")
    names = _CAMERA_OPTIONS | ({} if driver == "v4l2" else {"format": "pixel_format"})
    options = {names[name]: value for name, value in parameters.items()}
    if driver == "avfoundation":
        return device, driver, {"framerate": "30", **options}  # cameras lack its default, 29.97
    if driver == "v4l2":
        return "/dev/video" * device.isdecimal() + device, driver, options
    if device.isdecimal():  # DirectShow identifies devices only by name
        cameras = [d for d in av.enumerate_input_devices(driver) if "video" in d.media_types]
        if int(device) >= len(cameras):
            raise SourceDownError(address, f"there are {len(cameras)} cameras")
        device = cameras[int(device)].name
    return f"video={device}", driver, options
