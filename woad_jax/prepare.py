"""Write a config's data as a TFDS data set.

Train on it with --config.data.layout=tfds --config.data.root=OUT.
"""

from pathlib import Path

from video_jax.cli import command, flags


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    parser = flags.create_parser(__doc__)
    flags.add_config(parser)
    parser.add_argument("--out", type=Path, required=True)
    options, overrides = flags.parse_with_overrides(parser, arguments)

    with command.run_command(__package__, uses_jax=False):
        from woad_jax import load_config, prepare_tfds

        prepare_tfds(load_config(options.config, overrides), options.out)
        print(options.out)


if __name__ == "__main__":
    main()
