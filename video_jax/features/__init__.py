"""Per-step features: encoders, and the store of what they extract."""
