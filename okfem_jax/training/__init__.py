"""Training and scoring the keyframe module."""
