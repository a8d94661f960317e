"""The paper's preset on THUMOS'14, read from LSTR's folders and scored as LSTR scores.

python -m woad_jax.main --config=configs/thumos_lstr.py
"""

from woad_jax.config import paper
from woad_jax.datasets.published import THUMOS_LSTR


def get_config():
    return paper(data=THUMOS_LSTR, eval={"ambiguous": "drop"})
