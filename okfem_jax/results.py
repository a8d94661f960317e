"""OKFEM's `results.json` and report."""

from pathlib import Path

import jax

from video_jax.files import write_json
from video_jax.report.metric_tables import Columns, Metrics, format_footnote
from video_jax.report.page import Page
from video_jax.training import run_directory
from video_jax.training.metric_log import read_metrics

FORMAT_VERSION = 1
COLUMNS = Columns(
    {
        "f_score": "F-score",
        "kendall": "Kendall",
        "spearman": "Spearman",
        "accuracy": "accuracy",
        "top_5": "top 5",
        "keyframe_ratio": "frames kept",
        "cut_accuracy": "cuts",
        "change_accuracy": "any change",
        "motion_frames": "r(t) to motion",
    }
)


def results_table(metrics: Metrics) -> str:
    """Format the main metrics of a `results.json` as a table, beside those of the baselines."""
    return COLUMNS.format_summary(metrics, "OKFEM")


def write_results(workdir: Path, metrics: Metrics, details: Page) -> None:
    """Write `metrics` to `results.json` in `workdir`, and a report that includes `details`."""
    if jax.process_index() > 0:
        return
    write_json(workdir / run_directory.RESULTS, metrics)
    page = Page(f"OKFEM run: {workdir.resolve().name}")
    page.add_heading("Results", format_footnote(metrics))
    page.add_table(COLUMNS.build_baseline_table(metrics, "OKFEM"))
    page.sections += details.sections
    for key, header in (("per_video", "Video"), ("per_class", "Class")):
        if key in metrics:
            page.add_table(COLUMNS.build_rows(metrics[key], header))
    page.add_heading("Losses")
    page.add_curves(read_metrics(workdir), ("loss", "keyframe", "cut", "change", "motion"))
    page.write_html(workdir / run_directory.REPORT)
