"""The paper's preset on ActivityNet 1.3's C3D features, weakly supervised.

    python -m woad_jax.main --config=configs/activitynet13.py

The paper reports F-AP 44.0, and P-AP 5.1 at 1 s. It gives no number of iterations; these
give 40 minings, as on THUMOS'14.
"""

from woad_jax.config import paper
from woad_jax.datasets.published import ACTIVITYNET_13


def get_config():
    return paper(
        data=ACTIVITYNET_13,
        model={"trunk_size": 500},  # as wide as the features, as on THUMOS'14
        mining={"first": 1000, "every": 1000},
        train={"steps": 40_000},
    )
