"""Validates a dataset against SPEC.md."""
