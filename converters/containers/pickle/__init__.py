"""Pickles and `torch.save` files, read as data: no code in them runs."""
