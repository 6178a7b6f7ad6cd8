"""From a tree of values to items, by one rule for all containers."""
