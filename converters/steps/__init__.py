"""The steps that `convert` and `verify` take, from finding the files to committing or comparing a dataset."""
