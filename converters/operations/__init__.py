"""Jobs on a dataset that exists: adding fields to it, taking statistics, and exporting it."""
