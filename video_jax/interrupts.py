"""Clean shutdown on Ctrl-C, SIGTERM and SIGHUP."""

import contextlib
import math
import os
import select
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import FrameType

INTERRUPTED = 130  # the exit status
_ECHO_SECONDS = 1.0
_BLOCKED_SECONDS = 2.0  # after an interrupt, output that blocks for this long is discarded

_temporary_paths: set[Path] = set()


@contextlib.contextmanager
def use_temporary_path(path: Path) -> Iterator[Path]:
    """Yield `path`, and delete it after the block or on an interrupt."""
    _temporary_paths.add(path)
    try:
        yield path
    finally:
        delete_path(path)
        _temporary_paths.discard(path)


def delete_path(path: Path) -> None:
    """Delete a file or a directory, if it exists."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Make an interrupt delete the temporary paths and exit immediately.

    Raising KeyboardInterrupt is not enough: inside an import or Orbax, it becomes another error or
    a hang.
    """

    def exit_process(signal_number: int, frame: FrameType | None) -> None:
        try:
            for path in list(_temporary_paths):
                delete_path(path)
            if not _is_blocked(2, 0):
                os.write(2, b"\nInterrupted.\n")
        finally:
            os._exit(INTERRUPTED)

    with _install_handler(exit_process):
        yield


@contextlib.contextmanager
def defer_interrupts() -> Iterator[threading.Event]:
    """Make an interrupt set the yielded event, so that the caller can save its work first.

    A second Ctrl-C acts immediately, unless it comes within a second, as when a launcher forwards
    the first.
    """
    requested, first_request_time = threading.Event(), math.inf
    previous_handler = signal.getsignal(signal.SIGINT)

    def request_stop(signal_number: int, frame: FrameType | None) -> None:
        nonlocal first_request_time
        first_request_time = min(first_request_time, time.monotonic())
        is_repeated = time.monotonic() - first_request_time > _ECHO_SECONDS
        if signal_number == signal.SIGINT and is_repeated and callable(previous_handler):
            previous_handler(signal_number, frame)
        requested.set()

    finished = threading.Event()

    def monitor_output() -> None:
        while not finished.wait(0.2):
            if requested.is_set():
                _discard_blocked_output()

    monitor_thread = threading.Thread(target=monitor_output, daemon=True)
    with _install_handler(request_stop):
        if threading.current_thread() is threading.main_thread():
            monitor_thread.start()
        try:
            yield requested
        finally:
            finished.set()
            if monitor_thread.is_alive():
                monitor_thread.join()
            if requested.is_set():  # the final message is yet to be written
                _discard_blocked_output()


def call_interruptibly(function: Callable[[], object]) -> None:
    """Call a `function` that blocks in native code, in which signal handlers would not run."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(function).result()


def _is_blocked(descriptor: int, timeout: float) -> bool:
    """Return whether `descriptor` is unwritable for `timeout` seconds. Always False on Windows."""
    with contextlib.suppress(OSError):
        return not select.select([], [descriptor], [], timeout)[1]
    return False


def _discard_blocked_output() -> None:
    """Redirect a blocked stdout or stderr to the null device, and wake the blocked threads."""
    for descriptor in (1, 2):
        if _is_blocked(descriptor, _BLOCKED_SECONDS):
            with Path(os.devnull).open("wb") as null_device:
                os.dup2(null_device.fileno(), descriptor)
            for thread in threading.enumerate():
                with contextlib.suppress(OSError, TypeError):  # the thread may not be running
                    signal.pthread_kill(thread.ident, signal.SIGTERM)  # type: ignore[arg-type]


@contextlib.contextmanager
def _install_handler(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            signal_numbers = [signal.SIGINT, signal.SIGTERM]
            # Windows has no SIGHUP, and under nohup it must stay ignored.
            if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
                signal_numbers.append(signal.SIGHUP)
            for signal_number in signal_numbers:
                stack.callback(signal.signal, signal_number, signal.signal(signal_number, handler))
        yield
