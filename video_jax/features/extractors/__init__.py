"""The extractors, each of which computes one stream of an encoder."""
