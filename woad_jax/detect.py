"""Detect actions live, printing each start and end as a line of JSON when it happens.

A source is a video, a feature file, a directory of either or of numbered images,
a URL (rtsp://, http://, ...) or a camera (camera:0). NAME=URL gives one a name.
Ctrl-C ends the active actions and exits. The exit status is 3 if a source was lost.
"""

import argparse
import contextlib
from pathlib import Path

from video_jax.cli import command, flags
from video_jax.errors import format_truncated_list
from video_jax.limits import ROLL_SECONDS


def _parse_threshold(text: str) -> float | dict[str, float]:
    """Parse `0.5`, or `fall=0.4,sit=0.7`."""
    try:
        pairs = [item.rpartition("=") for item in text.split(",")]
        return (
            {name.strip(): float(value) for name, _, value in pairs} if "=" in text else float(text)
        )
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text} is neither 0.5 nor fall=0.4,sit=0.7") from None


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    parser = flags.create_parser(__doc__)
    add = parser.add_argument
    add("sources", nargs="*", metavar="SOURCE")
    add("--workdir", type=Path, required=True, help="a trained run")
    add("--threshold", type=_parse_threshold, metavar="P|CLASS=P,...",
        help="the probability that starts an action (default: trained, by class)")  # fmt: skip
    flags.add_budget(parser)
    add("--steps-per-second", type=float, help="of .npy features (default: the run's rate)")
    add("--scores", type=Path, metavar="DIR", help="write <source>.scores.csv there")
    add("--events", type=Path, metavar="DIR", help="write <source>.events.jsonl there")
    add("--clips", type=Path, metavar="DIR", help="save an image and a clip of each start there")
    add("--annotate", type=Path, metavar="DIR", help="write <source>.detected.mp4 there")
    add("--report", type=flags.make_suffix_type(".html"), help="write a page with timelines")
    add("--labels", type=Path, metavar="F",
        help="write segments to correct: .csv, .eaf (ELAN) or .json (Label Studio)")  # fmt: skip
    add("--min-duration", type=float, default=0.0, metavar="SECONDS",
        help="announce an action only once it has lasted this long")  # fmt: skip
    add("--cooldown", type=float, default=0.0, metavar="SECONDS",
        help="after an action ends, announce none of its class for this long")  # fmt: skip
    add("--roll", type=float, default=ROLL_SECONDS, metavar="SECONDS",
        help="rotate a live source's files at this interval (default: %(default)g)")  # fmt: skip
    add("--join", action="store_true", help="read each directory's consecutive files as one video")
    flags.add_live_options(parser)
    flags.add_picture_rate(parser)
    flags.add_encoder_weights(parser)
    add("--encoder", metavar="CONFIG", help="for a run trained on others' features: their encoder")
    add("--no-gate", action="store_true", help="encode appearance at every step")
    options = parser.parse_args(arguments)
    if not (options.sources or options.listed):
        parser.error("give a SOURCE, or --sources=FILE")

    with command.run_command(__package__):
        from video_jax.interrupts import defer_interrupts
        from video_jax.media.sources import read_list
        from woad_jax import Detector, Recipe, detect_events, load_config

        sources = options.sources + (read_list(options.listed) if options.listed else [])
        detector = Detector(
            options.workdir,
            threshold=options.threshold,
            false_alarms_per_hour=options.false_alarms_per_hour,
            steps_per_second=options.steps_per_second,
            encoder_weights=options.encoder_weights,
            gate=not options.no_gate,
            recipe=Recipe(**load_config(options.encoder).encoder) if options.encoder else None,
            min_duration=options.min_duration,
            cooldown=options.cooldown,
        )
        by_class = [f"{name} {value:g}" for name, value in detector.thresholds.items()]
        command.print_message(
            f"Thresholds: {format_truncated_list(by_class, 12)}. {detector.steps_per_second:g}"
            " steps a second."
            f" A clear start is announced within {detector.delay:.2f} s of source time."
        )
        lost_sources: list[str] = []
        with defer_interrupts() as stop:
            events = detect_events(
                detector,
                sources,
                scores=options.scores,
                events=options.events,
                annotate=options.annotate,
                clips=options.clips,
                report=options.report,
                labels=options.labels,
                reconnect=options.reconnect,
                roll=options.roll,
                picture_rate=options.picture_rate,
                join=options.join,
                ca_file=options.ca_file,
                lost=lost_sources.append,
                stop=stop,
            )
            with contextlib.closing(events):  # so that a closed pipe still finishes the outputs
                for event in events:
                    command.print_json(event.as_dict())
        command.exit_with_live_status(stop.is_set(), lost_sources)


if __name__ == "__main__":
    main()
