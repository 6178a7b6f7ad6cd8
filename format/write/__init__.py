"""Makes a dataset, from values or from other datasets' shards, and commits it by one rename."""
