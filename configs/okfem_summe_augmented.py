"""The paper's keyframe module on SumMe, augmented setting. The paper reports F 47.9.

python -m okfem_jax.main --config=configs/okfem_summe_augmented.py
"""

from okfem_jax.config import paper


def get_config():
    return paper(data={"target": "summe", "setting": "augmented"})
