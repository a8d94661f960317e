"""Cut a video down to a playable summary with its audio. <out>.shots.json lists its shots.

For a directory of videos, --out is a directory, which gets a summary of each.
"""

from pathlib import Path

from video_jax.cli import command, flags


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    parser = flags.create_parser(__doc__)
    parser.add_argument("video")
    parser.add_argument("--out", type=Path, required=True, metavar="F.mp4|DIR")
    add_budget_argument = parser.add_mutually_exclusive_group().add_argument
    add_budget_argument(
        "--share", type=float, default=0.15, help="maximum fraction of the duration (default: 0.15)"
    )
    add_budget_argument("--seconds", type=float, help="maximum duration")
    flags.add_module_options(parser)
    options = parser.parse_args(arguments)
    is_file_output = options.out.suffix.lower() == ".mp4"
    if not (is_file_output or Path(options.video).is_dir()):
        parser.error(f"argument --out: {options.out} does not end in .mp4")

    with command.run_command(__package__):
        from okfem_jax import summarize_video, summarize_videos
        from video_jax.report.text import format_table

        if not is_file_output:
            summaries = summarize_videos(vars(options).pop("video"), **vars(options))
            lengths = [(n, s["duration"], s["source_duration"]) for n, s in summaries.items()]
            print(format_table([("Video", "Summary (s)", "Source (s)"), *lengths]))
            return command.print_message(f"The summaries are in {options.out}")
        summary = summarize_video(**vars(options))
        rows = [(shot["at"], shot["start"], shot["end"]) for shot in summary["shots"]]
        print(format_table([("At (s)", "From", "To"), *rows]))
        duration, source_duration = summary["duration"], summary["source_duration"]
        command.print_message(f"{options.out}: {duration:.1f} s of {source_duration:.1f} s")


if __name__ == "__main__":
    main()
