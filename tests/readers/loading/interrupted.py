"""`interrupted.py DATASET COUNT` interrupts loops at random moments, and ends with a traceback if one hangs."""

import faulthandler
import itertools
import random
import signal
import sys
import threading
import time

from shardset.readers import Items, Loader


def main(path, count):
    rng, reader, ignored = random.Random(0), Items(path), []
    loaders = [Loader(reader, 2, threads=2), Loader(reader, 7, threads=1, augment=lambda batch, _: batch)]
    for loader in loaders:
        list(loader)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda report: ignored.append(report.exc_type)  # an interrupt may land in a finalizer
    for _ in range(count):
        faulthandler.dump_traceback_later(20, exit=True)
        loader, before = rng.choice(loaders), len(ignored)
        try:
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 0.008))
            while len(ignored) == before:
                list(itertools.islice(loader, rng.choice([2, 9, None])))
        except KeyboardInterrupt:
            pass
        loader.seek(0)
    while threading.active_count() > 1:
        time.sleep(0.01)
    assert set(ignored) <= {KeyboardInterrupt}, set(ignored)
    print(sum(len(batch["n"]) for batch in loaders[0]), len(ignored))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
