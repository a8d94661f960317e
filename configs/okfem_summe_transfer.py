"""The paper's keyframe module on SumMe, transfer setting. The paper reports F 45.6.

python -m okfem_jax.main --config=configs/okfem_summe_transfer.py
"""

from okfem_jax.config import paper


def get_config():
    return paper(data={"target": "summe", "setting": "transfer"})
