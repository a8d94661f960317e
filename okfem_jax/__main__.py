"""Keyframes, summaries and action recognition. Each command has its own --help."""

from okfem_jax import evaluate, keyframes, recognize, reproduce, summarize, train
from video_jax.cli import command

COMMANDS: dict[str, command.Subcommand] = {
    "keyframes": (keyframes.main, "save the keyframes of a video, camera or stream"),
    "summarize": (summarize.main, "cut a video down to a playable summary"),
    "train": (train.main, "train the keyframe module or a recognizer, or resume"),
    "recognize": (recognize.main, "classify the action in each clip"),
    "evaluate": (evaluate.main, "score a run"),
    "reproduce": (reproduce.main, "run a table of the paper"),
}


def main() -> None:
    """Run the subcommand that the command line names."""
    command.dispatch(__doc__, COMMANDS)


if __name__ == "__main__":
    main()
