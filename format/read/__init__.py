"""Opens a dataset, and finds and reads its items with numpy."""
