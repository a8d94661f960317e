"""The keyframe module's training data: annotated videos, and rendered ones."""
