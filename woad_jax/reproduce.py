"""Run a table of the WOAD paper over seeds, and print it beside the paper's results.

P-AP follows the paper's protocol (stable). --config.section.field=VALUE changes every row.
`sweep --config=F --vary FIELD=A,B ...` runs a custom table.
"""

from collections.abc import Mapping
from typing import Any

from video_jax.cli import command, flags, tables
from video_jax.training.table_rows import TableRow, list_sweep_rows

_WEAK, _STRONG = {"supervision.segment_share": 0.0}, {"supervision.segment_share": 1.0}
_WTALC = {**_WEAK, "model.proposals": "wtalc"}
_BASNET = {**_WEAK, "model.proposals": "basnet", "mining.rule": "basnet", "model.blend": False}
_SWEEP_METRICS = "events.f1", "f_ap", "p_ap.1"
_TRUE_LABELS, _NO_TPG = {"supervision.truth_share": 1.0}, {"train.proposal_weight": 0.0}
_UNABLATED = {"model.core": "lstm", "eval.start_score": True}  # before an ablation
_BASELINE = "baselines.proposal_generator."
_NO_RNN, _NO_POOL = {"model.core": "dense"}, {"model.pool_steps": 0}


def _name_metrics(f_ap: float, *p_ap: float) -> dict[str, float]:
    return {**{f"p_ap.{i}": value for i, value in enumerate(p_ap, 1)}, "f_ap": f_ap}


def _list_supervision_rows(config: str, f_aps: Mapping[float, float]) -> list[TableRow]:
    return [
        TableRow(
            f"{fraction:.0%} with segments",
            config,
            _name_metrics(f_ap),
            {"supervision.segment_share": fraction},
        )
        for fraction, f_ap in f_aps.items()
    ]


_THUMOS = [
    _name_metrics(48.0, 16.2, 26.0, 31.3, 34.6, 36.2, 37.6, 38.6, 39.3, 39.9, 40.3),
    _name_metrics(54.4, 21.9, 32.9, 40.5, 44.4, 48.1, 49.8, 50.8, 51.7, 52.4, 53.1),
    _name_metrics(67.1, 28.0, 40.6, 45.7, 48.0, 50.1, 51.0, 51.9, 52.4, 53.0, 53.1),
]
_ACTIVITYNET = [
    _name_metrics(53.8, 5.2, 8.5, 10.7, 12.8, 14.5, 15.9, 17.1, 18.1, 19.1, 20.1),
    _name_metrics(66.7, 7.9, 11.6, 14.3, 16.4, 18.8, 20.3, 22.2, 23.4, 24.7, 25.3),
    _name_metrics(70.7, 8.7, 13.6, 17.0, 19.7, 21.6, 23.0, 24.7, 25.8, 26.8, 27.7),
]


def _list_main_rows(config: str, metrics: list[dict[str, float]]) -> list[TableRow]:
    return [
        TableRow("W-TALC", config, metrics[0], _WTALC, _BASELINE),
        TableRow("WOAD, weak", config, metrics[1], _WTALC),
        TableRow("WOAD, strong", config, metrics[2], _WTALC | _STRONG),
    ]


def _create_ablation_row(
    name: str, f_ap: float, p_ap: float, *overrides: Mapping[str, Any]
) -> TableRow:
    merged = {field: value for fields in (_WEAK, *overrides) for field, value in fields.items()}
    return TableRow(name, "thumos", _name_metrics(f_ap, p_ap), _UNABLATED | merged)


TABLES = {
    "1": _list_main_rows("thumos", _THUMOS)[:2],
    "2": _list_main_rows("activitynet12", _ACTIVITYNET)[:2],
    "3": _list_main_rows("thumos", _THUMOS)[1:],
    "4": _list_main_rows("activitynet12", _ACTIVITYNET)[1:],
    "5": [
        TableRow("WOAD, weak", "activitynet13", _name_metrics(44.0, 5.1), _WEAK),
        TableRow("WOAD, strong", "activitynet13", _name_metrics(46.8, 5.5), _STRONG),
    ],
    "6": [TableRow("WOAD, weak", "thumos",
              {"f_ap": 54.4, "weighted_maia": 67.9, "million_parameters": 110}, _WEAK)],
    "7": _list_supervision_rows("thumos", {0.0: 54.4, 0.1: 55.0, 0.3: 59.3, 0.5: 62.6, 1.0: 67.1}),
    "8": _list_supervision_rows("activitynet12",
        {0.0: 66.7, 0.3: 66.9, 0.5: 68.5, 0.7: 69.3, 1.0: 70.7}),
    "9": [
        _create_ablation_row("weak, no RNN", 49.0, 19.7, _NO_RNN),
        _create_ablation_row("weak, no start score", 54.4, 20.2, {"eval.start_score": False}),
        _create_ablation_row("weak, no pooling", 54.3, 21.6, _NO_POOL),
        _create_ablation_row("weak", 54.4, 21.9),
        _create_ablation_row("strong, no TPG loss", 61.2, 24.5, _STRONG, _TRUE_LABELS, _NO_TPG),
        _create_ablation_row("strong, no RNN", 57.5, 24.6, _STRONG, _NO_RNN),
        _create_ablation_row("strong, no weak supervision", 63.9, 25.4, _STRONG, _TRUE_LABELS),
        _create_ablation_row("strong, no pooling", 65.6, 26.3, _STRONG, _NO_POOL),
        _create_ablation_row("strong", 67.1, 28.0, _STRONG),
    ],
    "10": [
        TableRow("W-TALC", "thumos", _name_metrics(48.0, 16.2), _WTALC, _BASELINE),
        TableRow("WOAD", "thumos", _name_metrics(54.4, 21.9), _WTALC),
        TableRow("BaS-Net", "thumos_plus", _name_metrics(51.0, 19.9), _BASNET, _BASELINE),
        TableRow("WOAD+", "thumos_plus", _name_metrics(57.8, 22.7), _BASNET),
    ],
    "lambda": [
        TableRow(f"{name}, λ = {weight}", "thumos", _name_metrics(f_ap),
            {**overrides, "train.proposal_weight": weight})
        for name, overrides, f_aps in [("weak", _WEAK, (54.4, 55.0, 54.6)),
                                     ("strong", _STRONG, (67.1, 66.3, 66.6))]
        for weight, f_ap in zip((0.5, 1.0, 2.0), f_aps, strict=True)
    ],
    "tvseries": [
        TableRow("WOAD, weak", "tvseries", {"cap": 59.1}, _WEAK),
        TableRow("WOAD, strong", "tvseries", {"cap": 82.2}, _STRONG),
    ],
}  # fmt: skip


def main(arguments: flags.Arguments = None) -> None:
    """Run the command on `arguments`, or by default on those of the command line."""
    options, overrides = tables.parse_arguments(tables.create_parser(__doc__, TABLES), arguments)
    with command.run_command(__package__):
        from woad_jax.training.experiment import METHOD

        if options.table == tables.SWEEP:
            rows = list_sweep_rows(options.config, options.vary, options.metrics or _SWEEP_METRICS)
            return tables.print_table(rows, METHOD, options, overrides)
        overrides = {"eval.start_protocol": "stable", "train.method": "joint"} | overrides
        tables.print_table(TABLES[options.table], METHOD, options, overrides)


if __name__ == "__main__":
    main()
