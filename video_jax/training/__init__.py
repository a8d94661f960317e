"""The training loop, device mesh, run folder and metric log."""
