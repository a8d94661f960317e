"""The paper's two-stream I3D on Kinetics-400, end to end on K_fa and K_fm.

Give its streams' weights as --config.model.weights and --config.model.flow_weights, and the run
of an LCDC module as --config.frames.module. `okfem reproduce` runs the ResNets too.

    python -m okfem_jax.main --config=configs/okfem_kinetics.py
"""

from okfem_jax.recognition.config import paper


def get_config():
    return paper("i3d", data={"layout": "kinetics", "root": "data/Kinetics400"})
