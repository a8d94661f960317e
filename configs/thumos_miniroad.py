"""MiniROAD's published recipe on THUMOS'14: a GRU trained on true segments, as a baseline.

    python -m woad_jax.main --config=configs/thumos_miniroad.py

Its paper (An et al., 2023) reports F-AP 71.8, from the epoch with the best test score. This keeps
the last. Add --config.model.anticipation=8 to score the next two seconds too.
"""

from woad_jax.config import miniroad
from woad_jax.datasets.published import THUMOS_LSTR


def get_config():
    return miniroad(data=THUMOS_LSTR, eval={"ambiguous": "drop"})
