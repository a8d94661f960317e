"""Extract per-step features from videos into OUT/features/, skipping those already done.

With a labels.csv added, OUT is a data root for configs/folder.py. Change the encoder with
--config.encoder.field=VALUE.
"""

from pathlib import Path

from video_jax.cli import command, flags


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    parser = flags.create_parser(__doc__)
    parser.add_argument("videos", type=Path, help="a video, or a folder of them")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--config", default="folder", help="the config whose encoder to use")
    parser.add_argument("--shard", type=flags.shard, default=(0, 1), metavar="I/N",
                       help="take only part I of N, counted from 0, to share the work")  # fmt: skip
    options, overrides = flags.parse_with_overrides(parser, arguments)

    with command.run_command(__package__):
        from video_jax.features import extraction
        from woad_jax import load_config

        recipe = load_config(options.config, overrides).encoder.to_dict()
        result = extraction.extract_features(options.videos, options.out, recipe, options.shard)
        print(f"{len(result.done)} extracted, {len(result.reused)} already done, in {options.out}")
        extraction.raise_failures(result)


if __name__ == "__main__":
    main()
