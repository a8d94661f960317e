"""Action recognition from keyframes."""
