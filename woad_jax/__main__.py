"""Online action detection from video-level tags. Each command has its own --help."""

from video_jax.cli import command
from woad_jax import detect, evaluate, example, export, extract, prepare, reproduce, train

COMMANDS: dict[str, command.Subcommand] = {
    "example": (example.main, "render a folder of tagged videos to try things on"),
    "train": (train.main, "train from tags, or resume, and score the run"),
    "detect": (detect.main, "announce actions in videos, cameras or streams"),
    "evaluate": (evaluate.main, "score a run, the authors' checkpoint, or predictions"),
    "extract": (extract.main, "turn videos into a feature store"),
    "export": (export.main, "write the streaming step for jax.export"),
    "prepare": (prepare.main, "write a data set for TFDS"),
    "reproduce": (reproduce.main, "run a table of the paper"),
}


def main() -> None:
    """Run the subcommand that the command line names."""
    command.dispatch(__doc__, COMMANDS)


if __name__ == "__main__":
    main()
