"""The paper's preset on TVSeries, weakly supervised, with LSTR's per-step labels.

python -m woad_jax.main --config=configs/tvseries_lstr.py
"""

from woad_jax.config import paper
from woad_jax.datasets.published import TVSERIES_LSTR


def get_config():
    return paper(data=TVSERIES_LSTR)
