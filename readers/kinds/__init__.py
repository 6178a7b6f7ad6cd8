"""The readers. Each says how many samples it has, and which rows each one takes."""
