"""Train WOAD from video-level tags (or resume), score it online, and save the run.

Change any field of the config with --config.section.field=VALUE.
"""

from video_jax.cli import command, flags

_COMMON = {
    "data.root=FOLDER": "the videos or features, with their labels; use --config=folder",
    "data.labels=PATH": "a label file or a directory of them (default: labels.csv)",
    "data.encoding=NAME": "that of a label file which is not Unicode, such as gbk",
    "data.test_share=0.2": "the fraction that is held out, if the labels have no split",
    "data.split_from=RUN": "keep an earlier run's test videos, and compare with it",
    "data.skip_bad_videos=True": "skip the videos that can't be read",
    "data.steps_per_second=N": "the rate of precomputed features",
    "train.steps=N": "iterations (default: by the size of the data)",
    "seed=N": "of the weights and batches; the split stays",
}


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    parser = flags.create_training_parser(__doc__, _COMMON)
    flags.add_budget(parser)
    parser.add_argument(
        "--pseudo-labels", metavar="F", help="write the mined segments: .csv, .eaf or .json"
    )
    options, fields = flags.parse_training(parser, arguments)
    overrides = flags.add_budget_override(fields, options)
    with command.run_command(__package__, uses_jax=not options.list_fields):
        if options.list_fields:
            from woad_jax.config import SCHEMA, load_config

            return print(SCHEMA.format_fields(load_config(options.config or "folder", overrides)))
        from woad_jax import results_table
        from woad_jax.training.experiment import run_config

        metrics, workdir = run_config(
            options.config, overrides, options.workdir, pseudo_labels=options.pseudo_labels
        )
        print(results_table(metrics))
        command.print_message(f"The run, with results.json and report.html, is in {workdir}")


if __name__ == "__main__":
    main()
