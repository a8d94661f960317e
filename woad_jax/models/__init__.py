"""The networks, as Flax modules that read no config and compute no loss."""
