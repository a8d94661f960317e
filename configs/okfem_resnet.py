"""A 3D ResNet-18 on the K_fa and K_fm of your own clips, end to end: minutes on two cores.

python -m okfem_jax.main --config=configs/okfem_resnet.py --config.data.root=FOLDER \
    --config.frames.module=runs/lcdc
"""

from okfem_jax.recognition.config import paper


def get_config():
    train = {"optimizer": "adam", "learning_rate": 1e-4, "batch_size": 8}
    return paper(
        "resnet18",
        frames={"most": 2, "width": 168, "height": 126},
        model={"plugin": False, "frozen_norm": True},
        train={**train, "steps": 240, "decay_steps": 240},
    )
