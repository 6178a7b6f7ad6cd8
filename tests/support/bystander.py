"""Loaders that run in a process of their own while jobs on their dataset are killed."""

import pickle
import select
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def loading(path, versions):
    """Gives a context in which `path` is read. `versions` are the values of its field `x`, before and after a job."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, __file__, path, *map(repr, versions)], **pipes) as process:

        def tell(line):
            print(line, file=process.stdin)
            assert process.stdout.readline() == "fine\n", "A loader failed."

        @contextmanager
        def meanwhile():
            tell("start")
            yield
            tell("stop")

        yield meanwhile


def main(path, first, *later):
    """A reader from before the job has the `first` values throughout. One opened during it may have `later` ones."""
    from shardset.readers import Items, Loader

    def epoch(reader):
        batches = Loader(reader, 4, order="sequential")
        return repr([row[mask].tolist() for b in batches for row, mask in zip(b["x"], b["x.mask"], strict=True)])

    def opened():
        return Items(path, fields="x", extras="mask")

    while sys.stdin.readline():
        old = opened()
        pickled, is_last = pickle.dumps(old), False
        print("fine", flush=True)
        while not is_last:  # The last round begins after the job has ended.
            is_last = bool(select.select([sys.stdin], [], [], 0.002)[0])
            assert epoch(old) == epoch(pickle.loads(pickled)) == first
            assert epoch(opened()) in (first, *later)
        sys.stdin.readline()
        print("fine", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
