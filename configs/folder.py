"""Your own videos or features, with the compact preset and staged training.

    python -m woad_jax.main --config=configs/folder.py --config.data.root=FOLDER

docs/your-videos.md has the folder's layout, and docs/results.md what to expect.
"""

from woad_jax.config import compact


def get_config():
    return compact(train={"method": "staged"})
