"""For each kind of source: which files form a dataset, and how their values become items."""
