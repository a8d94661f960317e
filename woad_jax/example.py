"""Render an example data set: a directory of short tagged videos."""

from pathlib import Path

from video_jax.cli import command, flags


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    parser = flags.create_parser(__doc__)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args(arguments)

    with command.run_command(__package__, uses_jax=False):
        from woad_jax import write_example

        write_example(options.folder)
        print(options.folder)


if __name__ == "__main__":
    main()
