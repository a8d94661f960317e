"""Select keyframes as frames arrive: full-size images, a contact sheet and keyframes.json.

The source is a video, a directory of videos or of numbered images, a URL or a camera (camera:0).
Each keyframe is also printed as a line of JSON when it is saved. Ctrl-C ends a live source.
"""

from pathlib import Path

from video_jax.cli import command, flags


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    parser = flags.create_parser(__doc__)
    parser.add_argument("source", nargs="?")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    add_budget = parser.add_mutually_exclusive_group().add_argument
    add_budget("--count", type=int, help="maximum number of keyframes; for a file, the best ones")
    add_budget("--every", type=float, metavar="SECONDS", help="target interval between keyframes")
    add_budget("--share", type=float, help="target fraction of the frames, such as 0.1")
    flags.add_module_options(parser)
    flags.add_live_options(parser)
    options = parser.parse_args(arguments)
    if bool(options.source) == bool(options.listed):
        parser.error("give a source, or --sources=FILE")

    with command.run_command(__package__):
        from okfem_jax import Budget, find_keyframes
        from video_jax.errors import InputError
        from video_jax.interrupts import defer_interrupts
        from video_jax.media.sources import read_list

        source, *extra_sources = read_list(options.listed) if options.listed else [options.source]
        if extra_sources:
            raise InputError(f"{options.listed}: lists several sources, and keyframes takes one")
        disconnected: list[str] = []
        with defer_interrupts() as stop:
            find_keyframes(
                source,
                options.out,
                budget=Budget(options.count, options.every, options.share),
                workdir=options.workdir,
                picture_rate=options.picture_rate,
                reconnect=options.reconnect,
                ca_file=options.ca_file,
                found=command.print_json,
                lost=disconnected.append,
                stop=stop,
            )
        command.exit_with_live_status(stop.is_set(), disconnected)


if __name__ == "__main__":
    main()
