"""The compact preset on generated features: no download, and well under a minute on two cores.

python -m woad_jax.main --config=configs/demo.py
"""

from woad_jax.config import compact


def get_config():
    return compact(data={"layout": "generated"}, eval={"folds": 0})
