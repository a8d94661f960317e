"""Video summaries from keyframes, and their metrics."""
