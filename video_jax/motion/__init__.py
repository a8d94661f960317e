"""Optical flow, and the motion features computed from it."""
