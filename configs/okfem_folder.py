"""Recognition of your own clips: DINOv2 on their keyframes. Minutes on a CPU.

python -m okfem_jax.main --config=configs/okfem_folder.py --config.data.root=FOLDER
"""

from okfem_jax.recognition.config import frozen


def get_config():
    return frozen()
