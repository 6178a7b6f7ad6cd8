"""Makes the shards and the index of a dataset, from values or from other datasets."""
