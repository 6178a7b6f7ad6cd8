"""Runs a function of the user's over batches of items, between a source and the Writer."""
