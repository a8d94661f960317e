"""What every command does around its one call: logging, signals, and errors as one line."""

import atexit
import contextlib
import io
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

from video_jax import interrupts
from video_jax.cli import flags
from video_jax.errors import InputError, format_truncated_list
from video_jax.report.text import replace_control_characters

DISCONNECTED = 3  # the exit status when a source disconnected before its end

Subcommand = tuple[Callable[[], None], str]  # its `main`, and a line of help


def _sanitize_message(text: str) -> str:
    """Replace the control characters in `text`, except its line breaks."""
    return "\n".join(map(replace_control_characters, text.split("\n")))


class _SanitizingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _sanitize_message(super().format(record))


def print_message(text: str) -> None:
    """Print a message for the user on stderr, since stdout is for results."""
    sys.stderr.write(_sanitize_message(text) + "\n")


def print_json(content: Mapping[str, object]) -> None:
    """Print a line of JSON at once, and in one piece, so that no warning can land inside it."""
    sys.stdout.write(json.dumps(content) + "\n")
    sys.stdout.flush()


def exit_with_live_status(interrupted: bool, disconnected: Sequence[str]) -> None:
    """Exit with a nonzero status if `interrupted`, or if any source is `disconnected`."""
    if interrupted:
        raise KeyboardInterrupt
    if disconnected:
        print_message(f"error: lost {format_truncated_list(disconnected)}")
        sys.exit(DISCONNECTED)


@contextlib.contextmanager
def run_command(package: str, uses_jax: bool = True) -> Iterator[None]:
    """Run a command of `package`. Bad input and signals end it with a message and no traceback.

    This is the only place that sets up logging and the compilation cache.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels that the terminal lacks
    handler = logging.StreamHandler()
    handler.setFormatter(_SanitizingFormatter())
    with _report_errors(), interrupts.exit_on_interrupt(), _redirect_logs(handler, package):
        if uses_jax:
            # JAX would take three quarters of a GPU at once, and a second command would fail.
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
            from video_jax.cache import cache_compilations
            from video_jax.training import devices

            cache_compilations()
            handler.addFilter(lambda r: r.levelno > logging.INFO or not devices.is_follower())
        yield
        # The work is done. Ctrl-C would now only break into JAX's clean-up, with a traceback.
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)


def dispatch(description: str | None, commands: Mapping[str, Subcommand]) -> None:
    """Run the subcommand that the first argument names, as a console script does."""
    parser = flags.create_parser(description)
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (main, help_text) in commands.items():
        choices.add_parser(name, help=help_text).set_defaults(main=main)
    main = parser.parse_args(sys.argv[1:2] or ["--help"]).main
    sys.argv[:2] = [f"{parser.prog} {sys.argv[1]}"]
    main()


@contextlib.contextmanager
def _redirect_logs(handler: logging.Handler, package: str) -> Iterator[None]:
    # Orbax logs each save through absl, and each read that it abandons through asyncio.
    levels = {package: "INFO", "video_jax": "INFO", "absl": "CRITICAL", "asyncio": "CRITICAL"}
    with contextlib.ExitStack() as stack:
        for name, level in levels.items():
            log = logging.getLogger(name)
            stack.callback(log.setLevel, log.level)
            stack.callback(log.removeHandler, handler)
            stack.callback(setattr, log, "propagate", log.propagate)
            log.setLevel(level)
            log.addHandler(handler)
            log.propagate = False
        yield


@contextlib.contextmanager
def _report_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        # The pipe is closed, as by `| head`. Python's final flush would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except InputError as error:
        # The reads that Orbax abandons after a corrupt checkpoint may fail during shutdown.
        atexit.register(setattr, sys, "unraisablehook", lambda report: None)
        atexit.register(logging.disable)
        sys.exit(_sanitize_message(f"error: {error}"))
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        sys.exit(_sanitize_message(f"error: {location}{error.strerror or error}"))
    except KeyboardInterrupt:  # from a command that has saved its work
        print_message("Interrupted.")
        sys.exit(interrupts.INTERRUPTED)
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):  # XLA's
            raise
        cause = str(error).partition("\n")[0]
        sys.exit(f"error: out of memory; try a smaller batch, model or frame. {cause}".rstrip())
