"""The keyframe module's networks."""
