"""For data in a bucket: fetching ahead of a loop, and saying when its order is wasteful."""
