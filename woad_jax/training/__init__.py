"""The training path: from a data set to a run folder."""
