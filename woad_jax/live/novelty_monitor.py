"""Warning about sources whose features are outside a run's training distribution."""

import logging
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from woad_jax.models import novelty
from woad_jax.run import Run, get_branch_columns

log = logging.getLogger(__name__)

_MIN_SECONDS = 3  # an action is often novel too, but for less time than a scene


class NoveltyMonitor:
    """Warns once for each source that stays novel. Only staged runs store the centroids for it."""

    def __init__(self, run: Run, steps_per_second: float) -> None:
        self._max_steps = max(_MIN_SECONDS * steps_per_second, 3)
        statistics = jax.device_get(run.weights["statistics"])
        self._statistics = statistics.get("appearance", statistics)
        self._columns = get_branch_columns(run.config, run.features).get("appearance", slice(None))

    def update_counts(
        self,
        counts: Float[np.ndarray, " sources"],
        features: Float[np.ndarray, "sources size"],
        sources: Sequence[str],
    ) -> Float[np.ndarray, " sources"]:
        """Return the `counts` of consecutive novel steps of `sources`, updated with `features`.

        A count of -1 marks a source whose warning has been logged.
        """
        if "centres" not in self._statistics:
            return counts
        values = novelty.standardize_features(self._statistics, features[:, self._columns])
        distances = novelty.compute_distance(self._statistics["centres"], values)
        is_novel = distances > novelty.NOVEL_DISTANCES[0]
        counts = np.where(counts < 0, counts, is_novel * (counts + 1))
        for row in (counts >= self._max_steps).nonzero()[0].tolist():
            counts[row] = -1
            log.warning(
                "%s: looks unlike all the training videos, so expect missed actions and false"
                " alarms. Add videos from it to the training set.",
                sources[row],
            )
        return counts
