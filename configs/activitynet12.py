"""The paper's preset on ActivityNet 1.2, weakly supervised.

    python -m woad_jax.main --config=configs/activitynet12.py

The paper reports F-AP 66.7, and P-AP 7.9 at 1 s. It gives no number of iterations; these
give 40 minings, as on THUMOS'14.
"""

from woad_jax.config import paper
from woad_jax.datasets.published import ACTIVITYNET_12


def get_config():
    return paper(data=ACTIVITYNET_12, mining={"first": 500, "every": 500}, train={"steps": 20_000})
