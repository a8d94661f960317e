"""Generating a label for every training step, from segments, points and tags."""
