"""Export a run's streaming step with jax.export, for CPU, CUDA and TPU."""

from pathlib import Path

from video_jax.cli import command, flags


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    parser = flags.create_parser(__doc__)
    parser.add_argument("--workdir", type=Path, required=True, help="a trained run")
    parser.add_argument("--out", type=flags.make_suffix_type(".jaxexport"), required=True)
    parser.add_argument("--with-flow", action="store_true", help="start from grey frames")
    options = parser.parse_args(arguments)

    with command.run_command(__package__):
        from woad_jax import export_step

        export_step(options.workdir, options.out, with_flow=options.with_flow)
        print(options.out)


if __name__ == "__main__":
    main()
