"""The model's online scores, and the only definition of their layout as a row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxtyping import Float


class OnlineScores(NamedTuple):
    """The probabilities of Eq. 4, as JAX or NumPy arrays. The public API gives them as rows."""

    action: Float[Any, "*steps outcomes"]  # the paper's a: background, then each class
    start: Float[Any, "*steps"]  # its st: an action starts here
    future: Float[Any, "*steps ahead outcomes"] | None = None  # of the next steps; not in a row

    @property
    def classes(self) -> Float[Any, "*steps classes"]:
        """The probability of each class, without background."""
        return self.action[..., 1:]

    @staticmethod
    def get_column_names(classes: Sequence[str]) -> list[str]:
        """Return the name of each entry in a row of scores, distinct from the others and `time`."""
        reserved = ("time", "background", "start")
        names = (f"{name} (class)" if name.casefold() in reserved else name for name in classes)
        return ["background", *names, "start"]

    @classmethod
    def from_rows(cls, rows: Float[Any, "*steps scores"]) -> "OnlineScores":
        """Split `rows` of scores into views of their fields."""
        return cls(rows[..., :-1], rows[..., -1])

    def to_rows(self) -> Float[Any, "*steps scores"]:
        """Concatenate the scores of each step into one row."""
        namespace = self.action.__array_namespace__()
        return namespace.concat([self.action, self.start[..., None]], axis=-1)
