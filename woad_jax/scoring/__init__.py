"""Scoring: from a run, or external predictions, to metrics."""
