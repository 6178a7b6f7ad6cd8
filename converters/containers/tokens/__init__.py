"""Files of bare tokens, and the indexes that some have beside them."""
