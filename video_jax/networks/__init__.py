"""Image and video networks, and readers for their weights."""
