"""From a file's bytes to the values that it holds. Nothing here knows what an item or a dataset is."""
