"""Which samples each rank takes at each step. It is arithmetic on numbers, and knows no reader."""
