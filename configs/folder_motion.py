"""Your own videos, seen by their motion alone: no download, and the least computing.

    python -m woad_jax.main --config=configs/folder_motion.py --config.data.root=FOLDER

It suits actions that are movements, such as falls. It can't see objects, colours or a held pose.
"""

from woad_jax.config import compact


def get_config():
    return compact(encoder={"weights": ""}, train={"method": "staged"})
