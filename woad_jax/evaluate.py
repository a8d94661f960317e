"""Score a trained run, a checkpoint of the authors' PyTorch code, or anyone's predictions.

--workdir=D                 a run; --config.data.* and --config.eval.* may change
--workdir=D --config.data.root=FOLDER
                            a run on another directory; unlabelled videos are background
--config=F --checkpoint=P   the authors' checkpoint; add --workdir=D to save it as a run
--config=F --scores=P       per-step scores (.npz) or segments (.json); needs no features
"""

from pathlib import Path

from video_jax.cli import command, flags


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    parser = flags.create_parser(__doc__)
    parser.add_argument("--workdir", type=Path)
    flags.add_config(parser, required=False)
    inputs = parser.add_mutually_exclusive_group()
    inputs.add_argument("--checkpoint", type=Path)
    inputs.add_argument("--scores", type=Path)
    flags.add_results_file(parser)
    parser.add_argument(
        "--save-scores", type=flags.make_suffix_type(".npz"), help="and the scores here"
    )
    parser.add_argument(
        "--report", type=flags.make_suffix_type(".html"), help="and a run's report here"
    )
    parser.add_argument("--iteration", type=int, help="of a run's kept checkpoints (default: last)")
    flags.add_budget(parser)
    options, explicit = flags.parse_with_overrides(parser, arguments)
    overrides = flags.add_budget_override(explicit, options)
    if options.config and (options.report or options.false_alarms_per_hour or options.iteration):
        parser.error("--report, --iteration and --false-alarms-per-hour need --workdir alone")
    if bool(options.config) != bool(options.checkpoint or options.scores):
        parser.error("--config goes with --checkpoint or --scores; a run needs only --workdir")
    if not options.config and not options.workdir:
        parser.error("give --workdir, or --config with --checkpoint or --scores")
    if options.scores and (options.workdir or options.save_scores):
        parser.error("--scores takes neither --workdir nor --save-scores")
    if options.scores and options.out and options.out.resolve() == options.scores.resolve():
        parser.error("--out would overwrite --scores")

    with command.run_command(__package__):
        import woad_jax
        from video_jax.files import write_json
        from video_jax.report.metric_tables import check_metrics_overwrite

        if options.out:
            check_metrics_overwrite(options.out)
        if not options.config:
            metrics = woad_jax.evaluate_run(
                options.workdir, overrides, options.save_scores, options.report, options.iteration
            )
        elif options.scores:
            config = woad_jax.load_config(options.config, overrides)
            metrics = woad_jax.evaluate_scores(config, options.scores)
        else:
            config = woad_jax.load_config(options.config, overrides)
            metrics = woad_jax.evaluate_checkpoint(
                config, options.checkpoint, options.workdir, options.save_scores
            )
        print(woad_jax.results_table(metrics, "predictions" if options.scores else "recognizer"))
        if options.out:
            write_json(options.out, metrics)


if __name__ == "__main__":
    main()
