"""The paper's keyframe module on TVSum, augmented setting. The paper reports F 62.4.

python -m okfem_jax.main --config=configs/okfem_tvsum_augmented.py
"""

from okfem_jax.config import paper


def get_config():
    return paper(data={"target": "tvsum", "setting": "augmented"})
