"""WOAD+: the paper's preset on THUMOS'14, with BaS-Net as the TPG.

    python -m woad_jax.main --config=configs/thumos_plus.py

The paper reports F-AP 57.8, and P-AP 22.7 at 1 s.
"""

from woad_jax.config import paper
from woad_jax.datasets.published import THUMOS


def get_config():
    return paper(
        data=THUMOS, model={"proposals": "basnet"}, mining={"rule": "basnet"}, train={"pairs": 0}
    )
