"""The flags that several commands share. Nothing heavy is imported, so `--help` is quick."""

import argparse
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from video_jax.limits import RECONNECT_SECONDS

Arguments = Sequence[str] | None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit with a usage error. It may quote a misplaced URL, whose password must not show."""
        from video_jax.media.sources import get_display_name

        super().error(re.sub(r"\w+:/.*|\S+:\S*@.*", lambda url: get_display_name(url[0]), message))


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a command's argument parser, which accepts no abbreviated flag."""
    return _Parser(
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def make_suffix_type(suffix: str) -> Callable[[str], Path]:
    """Return an argument type for paths with `suffix`, so that a slip overwrites no other file."""

    def convert(text: str) -> Path:
        if not text.lower().endswith(suffix):
            raise argparse.ArgumentTypeError(f"{text} does not end in {suffix}")
        return Path(text)

    return convert


def shard(text: str) -> tuple[int, int]:
    """Parse `I/N` as part I, counted from 0, of N parts."""
    index, count = map(int, text.split("/"))
    if not 0 <= index < count:
        raise ValueError(text)
    return index, count


def parse_with_overrides(
    parser: argparse.ArgumentParser, arguments: Arguments
) -> tuple[argparse.Namespace, dict[str, str]]:
    """Parse the flags, and gather each `--config.a.b=V` as {"a.b": "V"}."""
    arguments = sys.argv[1:] if arguments is None else arguments
    override_flags = {word.partition("=")[0] for word in arguments if word.startswith("--config.")}
    for flag in override_flags:
        parser.add_argument(flag, help=argparse.SUPPRESS, dest=flag)
    parsed = parser.parse_args(arguments)
    return parsed, {
        flag.removeprefix("--config."): getattr(parsed, flag) for flag in sorted(override_flags)
    }


def create_training_parser(
    description: str | None, common: Mapping[str, str]
) -> argparse.ArgumentParser:
    """Return the parser of either method's `train` command, whose help shows `common` fields."""
    parser = create_parser(description)
    width = max(map(len, common))
    lines = (f"  --config.{flag:{width}}  {meaning}" for flag, meaning in common.items())
    parser.epilog = "\n".join(["common fields:", *lines, "--list-fields shows them all."])
    add_config(parser, required=False)
    parser.add_argument("--workdir", type=Path, help="the run's folder (default: one under runs/)")
    parser.add_argument("--list-fields", action="store_true", help="list the config's fields")
    return parser


def parse_training(
    parser: argparse.ArgumentParser, arguments: Arguments
) -> tuple[argparse.Namespace, dict[str, str]]:
    """Parse the flags of a `create_training_parser`, as `parse_with_overrides` does."""
    options, overrides = parse_with_overrides(parser, arguments)
    if not (options.config or options.list_fields):
        parser.error("the following arguments are required: --config")
    return options, overrides


def add_budget(parser: argparse._ActionsContainer) -> None:
    """Add `--false-alarms-per-hour`."""

    def rate(text: str) -> float:
        if not 0 < float(text) < float("inf"):
            raise argparse.ArgumentTypeError(f"must be above 0, got {text}")
        return float(text)

    parser.add_argument(
        "--false-alarms-per-hour",
        type=rate,
        metavar="N",
        help="choose the thresholds for this budget (default: for the best event F1)",
    )


def add_budget_override(
    overrides: Mapping[str, str], options: argparse.Namespace
) -> dict[str, object]:
    """Return the overrides of a config, with the field that `--false-alarms-per-hour` sets."""
    budget = options.false_alarms_per_hour
    return {**overrides, **({"eval.false_alarms_per_hour": budget} if budget else {})}


def add_config(parser: argparse.ArgumentParser, required: bool = True) -> None:
    """Add `--config`."""
    parser.add_argument(
        "--config", required=required, help="a config file, or a shipped config's name"
    )


def add_results_file(parser: argparse.ArgumentParser) -> None:
    """Add `--out`, for a JSON file of metrics."""

    def convert(text: str) -> Path:
        if Path(text).name in ("run.json", "store.json", "keyframes.json"):
            raise argparse.ArgumentTypeError(f"{text} would replace a file of another kind")
        return make_suffix_type(".json")(text)

    parser.add_argument("--out", type=convert, metavar="F.json", help="write the metrics here")


def add_live_options(parser: argparse.ArgumentParser) -> None:
    """Add `--sources`, `--reconnect` and `--ca-file`."""
    parser.add_argument(
        "--sources",
        type=Path,
        dest="listed",
        metavar="FILE",
        help="a file with a source on each line, which keeps passwords out of the process list",
    )
    parser.add_argument(
        "--reconnect",
        type=float,
        default=RECONNECT_SECONDS,
        metavar="SECONDS",
        help="how long to retry a live source that is down (default: for ever)",
    )
    parser.add_argument(
        "--ca-file",
        type=Path,
        metavar="F.pem",
        help="the certificates that https:// and rtsps:// trust (default: the system's)",
    )


def add_encoder_weights(parser: argparse.ArgumentParser) -> None:
    """Add `--encoder-weights`."""
    parser.add_argument("--encoder-weights", metavar="PATH", help="where the encoder is now")


def add_module_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags of the commands that run the keyframe module."""
    add = parser.add_argument
    add("--workdir", type=Path, help="a module that you trained (default: the shipped one)")
    add_picture_rate(parser)


def add_picture_rate(parser: argparse.ArgumentParser) -> None:
    """Add `--picture-rate`."""
    parser.add_argument(
        "--picture-rate",
        type=float,
        default=0.0,
        help="frames a second of images, or of a raw stream that states none (default: 25)",
    )
