"""From the rows that samples take to finished tensors: keys, padding, casts and memory."""
