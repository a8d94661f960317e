"""A `results.json` as text and tables: the event metrics, and then the benchmark metrics."""

from video_jax.report.metric_tables import Columns, Metrics, get_metric
from video_jax.report.text import Cell, format_table
from woad_jax.scoring.event_metrics import EVENT_COLUMNS, format_count, format_event_summary

_METRIC_DEFINITIONS = {  # by dotted key: the heading and the definition
    "f_ap": ("F-AP", "how well each class's steps rank above all others (average precision)"),
    "p_ap.1": ("P-AP 1 s", "how well predicted starts rank, if right within 1, 5 or 10 s"),
    "p_ap.5": ("P-AP 5 s", ""),
    "p_ap.10": ("P-AP 10 s", ""),
    "segment_map.0.5": ("mAP 0.5", "how well segments rank, if right at a temporal IoU of 0.5"),
    "anticipation_ap.mean": ("ant. AP", "the F-AP of the scores for the next steps"),
    "auc": ("AUC", "how often a step of any action ranks above one of background; chance is 50"),
    "cap": ("cAP", "F-AP as if actions filled half of the time; chance is 50"),
    "maia": ("maIA", "the share of the time that is labelled rightly so far, averaged over time"),
    "weighted_maia": ("w. maIA", "the same, with action and background weighted equally"),
    "video_ap": ("video AP", "how well the videos that hold a class rank above the others"),
    "video_accuracy": ("video acc.", "the videos whose top class, or background, is right"),
}
COLUMNS = Columns({key: heading for key, (heading, _) in _METRIC_DEFINITIONS.items()})
_MAX_LISTED_CLASSES = 20  # in a terminal


def format_headlines(metrics: Metrics) -> list[str]:
    """Return the text summaries of a run's events, annotator agreement and previous run."""
    sentences = [format_event_summary(metrics["events"])] if "events" in metrics else []
    if annotators := get_metric(metrics, "baselines.annotators"):
        sentences.append(_format_agreement(annotators))
    if previous := get_metric(metrics, "baselines.earlier_run.events"):
        sentences.append(f"The earlier run, on the same videos: {format_event_summary(previous)}")
    return sentences


def _format_agreement(annotators: Metrics) -> str:
    events = annotators["events"]
    f1 = f", with event F1 {events['f1']:.1f}" if "f1" in events else ""
    return (
        f"The ceiling: in {format_count(annotators['test_videos'], 'test video')} with several"
        f" annotators, each found {events.get('recall', 0):.0f}% of the others' actions{f1}."
    )


def build_event_table(events: Metrics, max_classes: int | None = None) -> list[list[Cell]]:
    """Return the event metrics overall, and of the `max_classes` classes with the most errors."""

    def count_errors(name: str) -> int:
        row = events["per_class"][name]
        return sum(row.get(key, 0) for key in ("missed", "false_alarms", "wrong_tags"))

    names = sorted(events["per_class"], key=count_errors, reverse=True)[:max_classes]
    rows = {name: events["per_class"][name] for name in names}
    formatted = {name: row | {"threshold": f"{row['threshold']:g}"} for name, row in rows.items()}
    table = EVENT_COLUMNS.build_rows(formatted, "Class")
    if len(names) > 1:
        keys = {heading: key for key, heading in EVENT_COLUMNS.headings.items()}
        table.append(["(all)", *(events.get(keys[str(heading)]) for heading in table[0][1:])])
    return table


def get_metric_definitions(metrics: Metrics) -> list[tuple[str, str]]:
    """Return the heading and definition of each benchmark metric in `metrics`."""
    available = (
        pair for key, pair in _METRIC_DEFINITIONS.items() if get_metric(metrics, key) is not None
    )
    return [
        (heading.removesuffix(" 1 s"), definition)
        for heading, definition in available
        if definition
    ]


def results_table(metrics: Metrics, subject: str = "recognizer") -> str:
    """Format a `results.json`: its event metrics, then its benchmark metrics and baselines."""
    sections = ["\n".join(text.replace(". ", ".\n") for text in format_headlines(metrics))]
    if events := metrics.get("events"):
        sections.append(format_table(build_event_table(events, _MAX_LISTED_CLASSES)))
        if (omitted_count := len(events["per_class"]) - _MAX_LISTED_CLASSES) > 0:
            sections[-1] += (
                f"\nThe {omitted_count} other classes, with fewer mistakes, are in the JSON."
            )
    if (definitions := get_metric_definitions(metrics)) or not events:
        lines = (f"{heading}: {definition}." for heading, definition in definitions)
        sections.append("\n".join([COLUMNS.format_summary(metrics, subject), *lines]))
    return "\n\n".join(filter(None, sections))
