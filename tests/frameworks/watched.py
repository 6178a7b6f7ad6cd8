"""`watched.py STEPS RECORDS EXAMPLE FOLDER` runs an example, records its steps, and kills it in the one after STEPS."""

import itertools
import json
import os
import runpy
import signal
import sys
from pathlib import Path

import torch.distributed as dist


def record(items, loss, filler=False):
    if next(steps) == int(last):
        dist.barrier()  # rank 0 has saved the step before
        os.kill(os.getpid(), signal.SIGKILL)
    with Path(records, str(dist.get_rank())).open("a") as file:
        print(json.dumps([[] if filler else items.tolist(), loss.item()]), file=file)


if __name__ == "__main__":
    steps, (_, last, records, *sys.argv) = itertools.count(), sys.argv
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    import toy

    toy.report = record
    runpy.run_path(sys.argv[0], run_name="__main__")
    if Path(sys.argv[0]).stem == "with_trainer":
        # The Trainer keeps gloo's threads alive, and its last act is a collective. If one of them drops that tensor
        # once Python is shutting down, asking for the GIL aborts the process. It happens without shardset too.
        os._exit(0)
