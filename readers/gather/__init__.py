"""The compiled copy from shards into a batch."""
