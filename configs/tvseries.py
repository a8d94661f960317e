"""The paper's preset on TVSeries, weakly supervised, with labels in seconds.

    python -m woad_jax.main --config=configs/tvseries.py

The paper reports cAP 59.1, and 82.2 with --config.supervision.segment_share=1, on other features.
"""

from woad_jax.config import paper
from woad_jax.datasets.published import TVSERIES


def get_config():
    return paper(data=TVSERIES)
