"""The paper's preset on THUMOS'14, weakly supervised. 105M parameters: an accelerator's job.

    python -m woad_jax.main --config=configs/thumos.py

The paper reports F-AP 54.4, and P-AP 21.9 at 1 s (--config.eval.start_protocol=stable).
"""

from woad_jax.config import paper
from woad_jax.datasets.published import THUMOS


def get_config():
    return paper(data=THUMOS)
