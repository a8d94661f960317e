"""The compact keyframe module, briefly trained on rendered video: no download, under a minute.

python -m okfem_jax.main --config=configs/okfem_demo.py
"""

from okfem_jax.config import from_scratch


def get_config():
    return from_scratch(steps=150)
