"""The paper's keyframe module on TVSum, transfer setting. The paper reports F 60.9.

python -m okfem_jax.main --config=configs/okfem_tvsum_transfer.py
"""

from okfem_jax.config import paper


def get_config():
    return paper(data={"target": "tvsum", "setting": "transfer"})
