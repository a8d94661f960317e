"""Converting files of earlier format versions as they are opened."""
