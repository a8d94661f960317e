"""The compact preset on THUMOS'14, weakly supervised: under a minute on two cores.

python -m woad_jax.main --config=configs/thumos_compact.py
"""

from woad_jax.config import compact
from woad_jax.datasets.published import THUMOS


def get_config():
    return compact(data=THUMOS, supervision={"segment_share": 0.0}, eval={"folds": 0})
