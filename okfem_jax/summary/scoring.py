"""One video's metrics against its annotators' summaries, and those of the baselines."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from okfem_jax.summary.keyshots import compute_f_scores, compute_keyshot_mask

VideoMetrics = dict[str, float]  # in per cent

RULES: dict[str, Any] = {"best": np.max, "mean": np.mean}  # over the annotators


@dataclasses.dataclass
class Annotations:
    """The annotators' scores for one video, and how to score a summary against them."""

    scores: Float[np.ndarray, "users frames"]
    is_binary: bool  # whether the scores are summaries already, or must be converted to keyshots
    boundaries: Sequence[int]
    rule: str
    selector: str = "knapsack"

    @functools.cached_property
    def summaries(self) -> Bool[np.ndarray, "users frames"]:
        """The frames of each annotator's summary."""
        if self.is_binary:
            return self.scores > 0
        return np.array([compute_keyshot_mask(row, self.boundaries) for row in self.scores])

    def compute_f_score(self, values: Float[np.ndarray, " frames"]) -> float:
        """Return the F-score, in per cent, of the summary that these frame values select."""
        summary = compute_keyshot_mask(values, self.boundaries, self.selector)
        return 100 * float(RULES[self.rule](compute_f_scores(summary, self.summaries)))

    def compute_metrics(
        self, keyframes: Bool[np.ndarray, " frames"], scores: Float[np.ndarray, " frames"]
    ) -> VideoMetrics:
        """Return the keyframes' F-score, and the rank correlations of the frame `scores`."""
        ranks = compute_correlations((scores, user) for user in self.scores)
        ratio = 100 * float(keyframes.mean())
        return {"f_score": self.compute_f_score(keyframes), **ranks, "keyframe_ratio": ratio}

    def score_random_baseline(self, trials: int, rng: np.random.Generator) -> VideoMetrics:
        """Return the mean F-score of random frame scores. Their expected correlation is 0."""
        scores = rng.random((trials, self.scores.shape[1]))
        return {"f_score": float(np.mean([self.compute_f_score(row) for row in scores]))}

    def score_human_baseline(self) -> VideoMetrics:
        """Return the mean metrics of each annotator against the others."""
        if len(self.scores) < 2:
            return {}
        user_scores = [
            RULES[self.rule](np.delete(compute_f_scores(summary, self.summaries), user))
            for user, summary in enumerate(self.summaries)
        ]
        ranks = compute_correlations(itertools.combinations(self.scores, 2))
        return {"f_score": 100 * float(np.mean(user_scores)), **ranks}


def compute_correlations(pairs: Iterable[Sequence[Float[np.ndarray, " frames"]]]) -> VideoMetrics:
    """Return the mean Kendall's tau-b and Spearman's rho, without pairs that have a constant."""
    from scipy import stats  # slow to import, and only this needs it

    nonconstant = [pair for pair in pairs if all(np.ptp(series) > 0 for series in pair)]
    measures = {"kendall": stats.kendalltau, "spearman": stats.spearmanr} if nonconstant else {}
    return {
        name: 100 * float(np.mean([measure(*pair).statistic for pair in nonconstant]))
        for name, measure in measures.items()
    }


def average_metrics(rows: Sequence[VideoMetrics]) -> dict[str, Any]:
    """Average each metric over the videos that have it."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}
