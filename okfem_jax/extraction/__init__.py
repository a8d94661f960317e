"""Keyframe extraction from a video file or a stream."""
