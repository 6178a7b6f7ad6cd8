"""`copy` beside plain uploads and downloads with obstore, against SeaweedFS on loopback. Needs `make seaweedfs`."""

import argparse
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from measure import process, row, seconds
from obstore.store import S3Store

from shardset.format import Store, Writer, copy

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.seaweed import BUCKET, seaweedfs

CASES = {"large": (1, 2**28), "medium": (64, 2**22), "small": (2048, 2**14)}  # shards, and the bytes of each
Options = dict[str, Any]


def write(path: Path, shards: int, size: int) -> None:
    rng = np.random.default_rng(0)
    with Writer(path, shard_size=size) as writer:
        for _ in range(shards * size // 2**22):
            writer.extend({"x": rng.random((512, 1024))})


def plainly(source: Path, options: Options, move: Callable[[S3Store, str], object]) -> None:
    """With no checksums, and no sync."""
    store = S3Store(BUCKET, prefix=f"plain/{source.name}", config=options, client_options={"allow_http": True})
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(lambda name: move(store, name), Store(source).manifest.files()))


def plain_up(source: Path, _: Path, options: Options) -> None:
    plainly(source, options, lambda store, name: store.put(name, source / name))


def plain_down(source: Path, back: Path, options: Options) -> None:
    def fetch(store: S3Store, name: str) -> None:
        (back / name).parent.mkdir(parents=True, exist_ok=True)
        with open(back / name, "wb") as file:
            file.writelines(store.get(name))

    plainly(source, options, fetch)


def copy_up(source: Path, _: Path, options: Options) -> None:
    copy(source, f"s3://{BUCKET}/copy/{source.name}", storage_options=options)


def copy_down(source: Path, back: Path, options: Options) -> None:
    copy(f"s3://{BUCKET}/copy/{source.name}", back, storage_options=options)


def timed(action: Callable[..., None], *arguments: Any) -> str:
    os.sync()
    elapsed = seconds(lambda: action(*arguments))
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    return f"{elapsed:.2f} s, {peak / 1e6:.0f} MB"


def compare(source: Path, back: Path, options: Options) -> Iterator[str]:
    for action in (plain_up, copy_up, copy_up, plain_down, copy_down):
        with process() as pool:
            yield pool.submit(timed, action, source, back, options).result()
        shutil.rmtree(back, ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    cases = parser.parse_args().only
    row("Shards", "obstore up", "copy up", "copy up again", "obstore down", "copy down")
    with tempfile.TemporaryDirectory() as scratch, seaweedfs(Path(scratch)) as options:
        for case in cases:
            shards, size = CASES[case]
            write(source := Path(scratch, case), shards, size)
            row(f"{shards:,} of {size // 1024:,} KiB", *compare(source, Path(scratch, "back"), options))


if __name__ == "__main__":
    main()
