"""HDF5 files. libhdf5 can loop for ever or crash on a damaged one, so it runs in a process of its own."""
