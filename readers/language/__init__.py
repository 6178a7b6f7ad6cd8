"""Batches for a causal language model: which fields they come from, and how their labels are made."""
