"""A dataset is converted in rounds: the first makes it, and each append adds one."""
