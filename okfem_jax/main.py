"""Train the keyframe module or a recognizer (or resume), score it, and save the run.

Change any field of the config with --config.section.field=VALUE.
"""

from video_jax.cli import command, flags

_COMMON = {
    "data.root=FOLDER": "the videos, with their labels",
    "data.labels=PATH": "the label file (default: labels.csv)",
    "data.test_share=0.2": "the fraction that is held out, if the labels have no split",
    "train.steps=N": "iterations",
    "seed=N": "of the weights and batches; the split stays",
}


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    options, overrides = flags.parse_training(
        flags.create_training_parser(__doc__, _COMMON), arguments
    )
    with command.run_command(__package__):
        if options.list_fields:
            from okfem_jax.config import SCHEMAS, load_config

            config = load_config(options.config or "okfem_folder", overrides)
            return print(SCHEMAS[config.task].format_fields(config))
        from okfem_jax import results_table
        from okfem_jax.tasks import run_config

        metrics, workdir = run_config(options.config, overrides, options.workdir)
        print(results_table(metrics))
        command.print_message(f"The run, with results.json and report.html, is in {workdir}")


if __name__ == "__main__":
    main()
