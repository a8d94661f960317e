"""One reader for each file layout, all giving a `Dataset` of `Video` records."""
