"""Copying a dataset between folders and buckets."""
