"""The fields of `config.data` that locate a directory's labels and configure their parsing."""

import codecs
import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from video_jax.config_schema import Field, one_of
from video_jax.features.recipe import RATE_OR_UNKNOWN


@dataclasses.dataclass(frozen=True)
class LabelSettings:
    """How to read labels and split them. `LABEL_FIELDS` describes each attribute."""

    labels: str = ""
    encoding: str = ""
    label_columns: tuple[str, ...] = ()
    frame_rate: float = 0.0
    split_rule: str = "stable"

    @classmethod
    def from_config(cls, data: Mapping[str, Any]) -> Self:
        """Copy the fields from `config.data`."""
        return cls(**{field.name: data[field.name] for field in dataclasses.fields(cls)})


def _is_encoding(name: str) -> bool:
    try:
        return not name or isinstance(codecs.decode(b"", name), str)
    except (LookupError, TypeError, ValueError):
        return False


LABEL_FIELDS = {
    "data.labels": Field(
        LabelSettings.labels,
        "A label file or a directory of them, in data.root or as typed. By default, labels.csv.",
    ),
    "data.encoding": Field(
        LabelSettings.encoding,
        "The encoding of a label file that is not Unicode.",
        (_is_encoding, "a text encoding, such as shift_jis, gbk or cp1251"),
    ),
    "data.label_columns": Field(
        LabelSettings.label_columns, "The table columns or ELAN tiers that hold the labels."
    ),
    "data.frame_rate": Field(
        LabelSettings.frame_rate,
        "The rate at which labels count frames. With 0, it comes from the file or the video.",
        RATE_OR_UNKNOWN,
    ),
    "data.split_rule": Field(
        LabelSettings.split_rule,
        "How test videos are drawn if the labels have no split. stable hashes each video's name."
        " shuffled takes the exact fraction, but changes with any new video.",
        one_of("stable", "shuffled"),
    ),
}
