"""The shipped keyframe module, from scratch on rendered video: a quarter of an hour on two cores.

python -m okfem_jax.main --config=configs/okfem_compact.py --workdir=runs/compact
cp runs/compact/weights.safetensors okfem_jax/models/compact.safetensors
"""

from okfem_jax.config import from_scratch


def get_config():
    return from_scratch(steps=3000)
