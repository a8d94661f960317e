"""Score a trained run. --config.data.* and --config.eval.* may change."""

from pathlib import Path

from video_jax.cli import command, flags


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    parser = flags.create_parser(__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    flags.add_results_file(parser)
    options, overrides = flags.parse_with_overrides(parser, arguments)

    with command.run_command(__package__):
        from okfem_jax import evaluate_run, results_table
        from video_jax.files import write_json
        from video_jax.report.metric_tables import check_metrics_overwrite

        if options.out:
            check_metrics_overwrite(options.out)
        print(results_table(metrics := evaluate_run(options.workdir, overrides)))
        if options.out:
            write_json(options.out, metrics)


if __name__ == "__main__":
    main()
