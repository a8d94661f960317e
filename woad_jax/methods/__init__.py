"""The training methods. `woad.py` is the paper's, and the others extend it."""
