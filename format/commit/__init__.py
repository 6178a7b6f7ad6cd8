"""How files become a dataset: locked, staged or linked, summed, and committed by one rename of the manifest."""
