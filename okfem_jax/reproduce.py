"""Run a table of the OKFEM paper over seeds, and print it beside the paper's results.

Tables 2, 3 and 5 are named with their data set, as in 2-kinetics. Their keyframes are those that
an LCDC module keeps: okfem_lcdc, which is trained first, or the run --config.frames.module.
On your own clips, 2-resnet and 3-resnet do the same with okfem_resnet, and 2-folder and 3-folder
run okfem_folder with the shipped module. --config.section.field=VALUE changes every row.
`sweep --config=F --vary FIELD=A,B ...` runs a custom table.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from video_jax.cli import command, flags, tables
from video_jax.errors import InputError
from video_jax.training.table_rows import Prerequisite, TableRow, list_sweep_rows

_LOSS_WEIGHT_RESULTS = [  # alpha, beta, SumMe, TVSum
    (0.2, 0.8, 46.3, 59.2), (0.4, 0.6, 47.4, 61.3), (0.5, 0.5, 47.2, 61.5), (0.5, 0.45, 47.3, 61.4),
    (0.55, 0.45, 47.3, 61.4), (0.6, 0.42, 47.9, 62.4), (0.6, 0.4, 47.7, 61.7),
    (0.62, 0.42, 47.8, 62.1), (0.64, 0.42, 47.6, 61.7), (0.8, 0.2, 44.8, 57.5),
]  # fmt: skip
_NETWORKS = "i3d", "resnet18", "resnet152"
_SWEEP_METRICS = {
    "recognition": ("accuracy", "keyframe_ratio"),
    "keyframes": ("f_score", "kendall"),
}
_CLIP_DATASETS = "something", "kinetics", "resnet", "folder"
_WORDS: dict[str, Any] = {"frames.choice": "keyframes", "model.plugin": True}
_VARIANTS: dict[str, dict[str, Any]] = {
    "all frames": {
        "frames.choice": "all",
        "frames.windows": True,
        "model.key_features": False,
        "model.plugin": False,
    },
    "keyframes": {"frames.choice": "keyframes", "model.plugin": False},
    "R Set1": {"frames.choice": "random", "model.plugin": False},
    "R Set2": {"frames.choice": "others", "model.plugin": False},
    "keyframes, word vectors": _WORDS | {"train.leak": False},
    "keyframes, word vectors as printed": _WORDS | {"train.leak": True},
    "evenly spaced": {"frames.choice": "even", "model.plugin": False},  # not in the paper
}
# The paper's accuracies, in the order of _VARIANTS. Its word vectors are those "as printed".
_ACCURACIES: dict[str, dict[str, Sequence[float | None]]] = {
    "something": {
        "i3d": (41.6, 43.8, 39.5, 37.8, None, 48.2),
        "resnet18": (37.6, 45.7, 42.8, 40.4, None, 49.4),
        "resnet152": (40.8, 52.3, 46.4, 41.2, None, 54.8),
    },
    "kinetics": {
        "i3d": (74.2, 75.8, 69.2, 53.4, None, 82.4),
        "resnet18": (55.4, 76.3, 72.5, 49.8, None, 82.3),
        "resnet152": (57.2, 77.5, 73.4, 56.7, None, 83.6),
    },
    "hmdb51": {"i3d": (80.2, 83.8, None, None, None, 87.9)},
    "resnet": {"resnet18": (None,) * 6},
    "folder": {"frozen": (None,) * 6},
}


def _list_recognition_rows(
    data: str, variants: Sequence[int], splits: Sequence[int] = (1,)
) -> list[TableRow]:
    rows = []
    for backbone, accuracies in _ACCURACIES[data].items():
        network: dict[str, Any] = {"model.backbone": backbone}
        size = {}
        if backbone != "frozen":
            network["frames.budget"] = False
        if backbone.startswith("resnet") and data != "resnet":
            network["model.weights"] = f"timm/{backbone}.a1_in1k"
            size = {"frames.width": 112, "frames.height": 112}
        for variant in variants:
            name, overrides = list(_VARIANTS.items())[variant]
            paper = {"accuracy": (*accuracies, None)[variant], "keyframe_ratio": None}
            repeats = [{"data.split": split} for split in splits]
            row = TableRow(f"{backbone}, {name}", f"okfem_{data}", paper, network | overrides)
            rows.append(dataclasses.replace(row, repeats=repeats, defaults=size))
    return rows


def _create_summary_row(
    name: str, config: str, f_score: float, overrides: dict[str, float] | None = None
) -> TableRow:
    paper = {"f_score": f_score, "baselines.random.f_score": None, "kendall": None}
    repeats = [{"data.split": split} for split in range(5 if "augmented" in config else 1)]
    return TableRow(name, config, paper, overrides or {}, repeats=repeats)


TABLES = {
    "1": [
        _create_summary_row(f"{data}, α = {alpha}, β = {beta}", f"okfem_{data}_augmented",
                            f_scores[column], {"train.alpha": alpha, "train.beta": beta})
        for column, data in enumerate(("summe", "tvsum"))
        for alpha, beta, *f_scores in _LOSS_WEIGHT_RESULTS
    ],
    **{f"2-{data}": _list_recognition_rows(data, (1, 6, 2, 3)) for data in _CLIP_DATASETS},
    **{f"3-{data}": _list_recognition_rows(data, (0, 1, 6, 4, 5)) for data in _CLIP_DATASETS},
    "4": [
        _create_summary_row(name.replace("_", ", "), f"okfem_{name}", f_score)
        for name, f_score in [("summe_augmented", 47.9), ("summe_transfer", 45.6),
                              ("tvsum_augmented", 62.4), ("tvsum_transfer", 60.9)]
    ],
    "5-hmdb51": _list_recognition_rows("hmdb51", (0, 1, 6, 4, 5), splits=(1, 2, 3)),
    **{f"5-{data}": _list_recognition_rows(data, (0, 1, 6, 4, 5)) for data in _CLIP_DATASETS[:2]},
}  # fmt: skip


def assign_weights(rows: Sequence[TableRow], assignments: Sequence[str]) -> list[TableRow]:
    """Set each row's `model.weights` from `assignments` such as `resnet18=r3d18.pth`."""
    weights = dict(text.partition("=")[::2] for text in assignments)
    if invalid := [name for name, path in weights.items() if name not in _NETWORKS or not path]:
        raise InputError(f"--weights {invalid[0]}: write NETWORK=PATH, for {', '.join(_NETWORKS)}")
    return [
        dataclasses.replace(row, overrides={**row.overrides, "model.weights": weights[network]})
        if (network := row.overrides.get("model.backbone")) in weights
        else row
        for row in rows
    ]


def assign_lcdc_module(rows: Sequence[TableRow], module: Path) -> list[TableRow]:
    """Set `frames.module` to `module` in the `rows` that follow the paper's rule."""
    return [
        dataclasses.replace(row, defaults={**row.defaults, "frames.module": str(module)})
        if "frames.budget" in row.overrides
        else row
        for row in rows
    ]


def _find_lcdc_run(runs: Path, overrides: Mapping[str, str]) -> tuple[Path, Prerequisite | None]:
    """Return the LCDC run's directory, and its job unless `overrides` sets `frames.module`."""
    from okfem_jax.config import SCHEMA, load_config
    from okfem_jax.run import load_run
    from video_jax.training import run_directory

    if path := overrides.get("frames.module"):
        if (network := load_run(Path(path))[0].module.network) != "lcdc":
            raise InputError(f"{path}: holds a {network} module, but the paper's tables need LCDC")
        return Path(path), None
    config = load_config("okfem_lcdc")
    workdir = run_directory.find_default_workdir(SCHEMA, "okfem_lcdc", config, runs)
    return workdir, Prerequisite("the LCDC module", config, workdir)


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    parser = tables.create_parser(__doc__, TABLES)
    parser.add_argument("--weights", nargs="+", default=[], metavar="NETWORK=PATH",
                        help="the initial weights of i3d, resnet18 or resnet152")  # fmt: skip
    options, overrides = tables.parse_arguments(parser, arguments)
    with command.run_command(__package__):
        from okfem_jax.tasks import METHOD

        prerequisite = None
        if options.table == tables.SWEEP:
            task = METHOD.load_config(options.config, overrides).task
            rows = list_sweep_rows(
                options.config, options.vary, options.metrics or _SWEEP_METRICS[task]
            )
        else:
            rows = assign_weights(TABLES[options.table], options.weights)
            if any("frames.budget" in row.overrides for row in rows):
                module, prerequisite = _find_lcdc_run(options.runs, overrides)
                rows = assign_lcdc_module(rows, module)
        tables.print_table(rows, METHOD, options, overrides, prerequisite)


if __name__ == "__main__":
    main()
