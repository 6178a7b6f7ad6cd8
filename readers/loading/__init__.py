"""Loader and Sampler, which hand batches to a training loop and keep its place."""
