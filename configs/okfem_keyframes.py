"""The shipped keyframe module, tuned on your own keyframes or ranges (docs/keyframes.md).

python -m okfem_jax.main --config=configs/okfem_keyframes.py --config.data.root=FOLDER
"""

from okfem_jax.config import compact


def get_config():
    return compact()
