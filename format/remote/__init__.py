"""Datasets in object storage. Only what makes a request needs the `remote` extra."""
