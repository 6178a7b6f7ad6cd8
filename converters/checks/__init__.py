"""Whether a dataset holds all that its source files do. Nothing here shares code with the making of items."""
