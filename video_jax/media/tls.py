"""Certificate verification for sources behind TLS.

On Linux, PyAV's FFmpeg looks for trusted certificates only where Red Hat keeps them, and reports
every certificate error as an I/O error.
"""

import contextlib
import errno
import http.client
import io
import socket
import ssl
import sys
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from pathlib import Path

import av
import certifi

from video_jax.errors import wrap_read_errors

DEFAULT_PORTS = {"https": 443, "rtmps": 443, "rtsps": 322}  # by the schemes that use TLS
_BUILT_IN_CA_FILE = Path("/etc/pki/tls/cert.pem")
_MAX_SEGMENT_BYTES = 2**28
_HTTP_ERRORS = {401: av.error.HTTPUnauthorizedError, 403: av.error.HTTPForbiddenError}


def get_default_ca_file() -> str:
    """Return the system's file of trusted certificates, or "" if FFmpeg finds them by itself."""
    if sys.platform != "linux" or _BUILT_IN_CA_FILE.exists():
        return ""
    return ssl.get_default_verify_paths().cafile or certifi.where()


def create_context(ca_file: str) -> ssl.SSLContext:
    """Return a client context that trusts `ca_file`, or if that is "" the system's certificates."""
    with wrap_read_errors(ca_file, "a file of PEM certificates"):
        context = ssl.create_default_context(cafile=ca_file or None)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which FFmpeg does not apply
    return context


def find_certificate_error(url: str, ca_file: str, timeout: float) -> str:
    """Return why the certificate of `url` fails verification against `ca_file`, or else "".

    The TLS handshake is abandoned after `timeout` seconds.
    """
    with contextlib.suppress(OSError, ValueError):
        parsed = urllib.parse.urlsplit(url)
        address = parsed.hostname, parsed.port or DEFAULT_PORTS[parsed.scheme]
        try:
            with socket.create_connection(address, timeout) as connection:
                create_context(ca_file).wrap_socket(connection, server_hostname=address[0]).close()
        except ssl.SSLCertVerificationError as error:
            return error.verify_message.partition(",")[0]  # the rest names the host
    return ""


class HlsDownloader:
    """Fetches an HLS stream's playlists and segments, as PyAV's `io_open`.

    FFmpeg's own requests for segments ignore `ca_file`.
    """

    def __init__(self, ca_file: str, timeout: float) -> None:
        self._timeout = timeout
        self._passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        self._redirects: dict[str, str] = {}  # a playlist's directory, to its redirect target
        self._opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=create_context(ca_file)),
            urllib.request.HTTPCookieProcessor(),
            urllib.request.HTTPDigestAuthHandler(self._passwords),
            urllib.request.HTTPBasicAuthHandler(self._passwords),
        )

    def __call__(self, url: str, flags: int, options: Mapping[str, str]) -> io.BytesIO:
        """Return the content of `url`, or raise a PyAV error that does not show the URL."""
        parsed = urllib.parse.urlsplit(url)
        if parsed.scheme not in ("http", "https"):
            cause = "its segments are AES-encrypted, or not served by HTTP"
            raise av.error.ProtocolNotFoundError(errno.EPROTONOSUPPORT, cause)
        host = parsed.netloc.rpartition("@")[2]
        if parsed.username:
            user, password = map(urllib.parse.unquote, (parsed.username, parsed.password or ""))
            self._passwords.add_password(None, f"{parsed.scheme}://{host}", user, password)
        url = parsed._replace(netloc=host).geturl()
        is_playlist = parsed.path.lower().endswith(".m3u8")
        directory = urllib.parse.urljoin(url, ".")
        if base := max((d for d in self._redirects if url.startswith(d)), key=len, default=""):
            url = self._redirects[base] + url.removeprefix(base)
        headers = {}
        if "end_offset" in options:
            headers["Range"] = f"bytes={options.get('offset', 0)}-{int(options['end_offset']) - 1}"
        try:
            request = urllib.request.Request(url, headers=headers)
            with self._opener.open(request, timeout=self._timeout) as response:
                if is_playlist:  # FFmpeg resolves its entries against the URL that it asked for
                    self._redirects[directory] = urllib.parse.urljoin(response.url, ".")
                return io.BytesIO(response.read(_MAX_SEGMENT_BYTES))
        except urllib.error.HTTPError as error:
            error_type = _HTTP_ERRORS.get(error.code, av.error.HTTPOtherClientError)
            failure: av.FFmpegError = error_type(errno.EPROTO, f"Server returned {error.code}")
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(getattr(error, "reason", error), "strerror", None) or "no answer"
            failure = av.error.ConnectionAbortedError(errno.ECONNABORTED, cause)
        raise failure
