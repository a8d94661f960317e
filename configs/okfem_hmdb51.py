"""The paper's two-stream I3D on HMDB51, end to end on K_fa and K_fm.

Give its streams' weights as --config.model.weights and --config.model.flow_weights, and the run
of an LCDC module as --config.frames.module. `okfem reproduce` runs the ResNets too.

    python -m okfem_jax.main --config=configs/okfem_hmdb51.py
"""

from okfem_jax.recognition.config import paper


def get_config():
    return paper("i3d", data={"layout": "hmdb51", "root": "data/HMDB51"})
