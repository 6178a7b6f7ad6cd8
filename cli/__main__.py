"""`python -m shardset.cli` is the `shardset` command."""

from . import main

if __name__ == "__main__":
    main()
