"""The paper's preset on THUMOS'14, read from BaS-Net's feature folder (210 test videos).

python -m woad_jax.main --config=configs/thumos_basnet_folder.py
"""

from woad_jax.config import paper
from woad_jax.datasets.published import THUMOS_BASNET


def get_config():
    return paper(data=THUMOS_BASNET)
