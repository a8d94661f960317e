"""Print each clip's most probable classes, with their probabilities, as a line of JSON."""

import json
from pathlib import Path

from video_jax.cli import command, flags


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    parser = flags.create_parser(__doc__)
    parser.add_argument(
        "videos", nargs="+", type=Path, metavar="VIDEO", help="a video, or a directory of videos"
    )
    parser.add_argument("--workdir", type=Path, required=True, help="a trained recognizer")
    parser.add_argument("--top", type=int, default=5)
    flags.add_encoder_weights(parser)
    options = parser.parse_args(arguments)
    if options.top < 1:
        parser.error("--top must be at least 1")

    with command.run_command(__package__):
        from okfem_jax import InputError, load_classifier
        from video_jax.media.sources import require_videos

        classifier = load_classifier(options.workdir, options.encoder_weights)
        failures = []
        for path in options.videos:
            for video in require_videos(path).values() if path.is_dir() else [path]:
                try:
                    predictions = classifier.recognize(video, options.top)
                except InputError as error:
                    failures.append(str(error))
                    continue
                classes = [{"label": label, "probability": round(p, 4)} for label, p in predictions]
                print(json.dumps({"source": str(video), "classes": classes}), flush=True)
        if failures:
            raise InputError("\n".join(failures))


if __name__ == "__main__":
    main()
