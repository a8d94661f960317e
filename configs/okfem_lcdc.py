"""The paper's LCDC module, on rendered video at 96x64: about ten minutes on two cores.

python -m okfem_jax.main --config=configs/okfem_lcdc.py --workdir=runs/lcdc
"""

from okfem_jax.config import paper


def get_config():
    train = {"optimizer": "adam", "learning_rate": 2e-4, "batch_size": 16}
    return paper(
        data={"layout": "rendered"},
        module={"width": 96, "height": 64, "frames_per_second": 10.0},
        train={**train, "steps": 400, "decay_steps": 400},
    )
