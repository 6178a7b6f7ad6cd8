"""Times `shardset convert` against a baseline for each kind, and watches its private memory.

    python benchmarks/conversion.py SCRATCH [CASE...] [--repeat N] [--keep] [--verify]

Needs Linux, psutil, and room in SCRATCH for twice the largest case. Sources are read from the page cache, for the
baseline too. Every time is that of a whole command, start-up and the final fsync included.
"""

import argparse
import contextlib
import gzip
import hashlib
import json
import os
import pickle
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import zstandard

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import legacy_files

RNG = np.random.default_rng(0)
BASELINE_ITEMS = 1_000_000


def noise(shape, dtype):
    return np.resize(RNG.standard_normal(1 << 22, np.float32).astype(dtype), shape)


def write_pt(folder, files, shape=(1000, 77, 768), dtype=torch.float32):
    tensor = torch.from_numpy(noise(shape, np.float16)).to(dtype)
    for number in range(files):
        legacy_files.pt_chunk(folder, tensor, first=number * shape[0])


def write_pkl(folder, files, tokens=50_000_000):
    sequence = torch.from_numpy(np.resize(RNG.integers(0, 50_000, 1 << 22, np.int32), tokens))
    for number in range(files):
        legacy_files.pkl_segment(folder, {"sequence": sequence, "loss_mask": sequence > 9000}, number)


def write_npy(folder, utterances):
    folder.mkdir()
    lengths = RNG.integers(100, 1200, utterances)
    frames = np.lib.format.open_memmap(folder / "0_1.npy", "w+", np.float32, (int(lengths.sum()), 768))
    block = noise((1 << 14, 768), np.float32)
    for start in range(0, len(frames), len(block)):
        frames[start : start + len(block)] = block[: len(frames) - start]
    np.savetxt(folder / "0_1.len", lengths, "%d")


def write_hdf5(folder, items):
    def item(frames):
        curves = dict.fromkeys(("f0", "energy", "breathiness"), noise_1d[:frames])
        phonemes = {name: np.arange(frames // 8) for name in ("tokens", "ph_dur")}
        rest = {"mel": noise_1d[: frames * 16].reshape(frames, 16), "mel2ph": np.arange(frames) // 8}
        return curves | phonemes | rest | {"uv": noise_1d[:frames] > 0, "spk_id": frames % 7, "speed": 1.0}

    noise_1d, lengths = noise(1 << 14, np.float32), RNG.integers(40, 400, items).tolist()
    legacy_files.hdf5_items(folder, map(item, lengths), meta={"lengths": lengths})


def write_zst(folder, files, items=190_000, protocol=5):
    tokens = np.minimum(RNG.zipf(1.2, (items, 3, 32)), 30_000).astype(np.int16)
    rows = zip(tokens, RNG.integers(16, 33, (items, 2)).tolist(), strict=True)
    pairs = [{"src": a[:m].copy(), "tgt": b[:n].copy(), "label": c[:n].copy()} for (a, b, c), (m, n) in rows]
    first = legacy_files.zst_pickle(folder, pairs, (16, 32), (16, 32), protocol=protocol)
    for shard in range(1, files):
        shutil.copy(first, first.with_name(first.name.replace("shard_0", f"shard_{shard}")))


def write_columns(folder, name, write, rows=1_000_000):
    folder.mkdir()
    write(folder / name, x=noise((rows, 128), np.float16).astype(np.float32), y=RNG.integers(0, 1000, rows))


def save_hdf5(path, compression=None, **columns):
    with h5py.File(path, "w") as file:
        for name, column in columns.items():
            file.create_dataset(name, data=column, compression=compression)


def documents(count=200_000):
    """About 1.5 KB each: text, its tokens, and a few numbers."""
    words = np.array([f"w{number:x}" for number in range(30_000)])
    for number, length in enumerate(RNG.integers(20, 300, count).tolist()):
        tokens = np.minimum(RNG.zipf(1.2, length), 29_999)
        yield {"id": number, "text": " ".join(words[tokens]), "tokens": tokens.tolist(), "meta": {"score": length / 7}}


def write_lines(folder, name, opener):
    folder.mkdir()
    with opener(folder / name, "wt") as file:
        file.writelines(json.dumps(document) + "\n" for document in documents())


def write_parquet(folder, table):
    folder.mkdir()
    pq.write_table(table, folder / "a.parquet")


def repeated_text():
    """667 MB of text in a file of a few kilobytes."""
    return pa.table({"text": pa.chunked_array([pa.array(["la" * 20_350] * 1024)] * 16)})


def sparse_items(keys):
    """Each item has 5 of the keys."""
    chosen = (RNG.permutation(keys)[:5].tolist() for _ in range(50_000))
    return [{f"key{key}": np.arange(key % 4 + 1) for key in own} for own in chosen]


def mixed_items():
    """Text, a number, a matrix, a list of tokens, and in half of the items a mask."""
    for number, length in enumerate(RNG.integers(5, 60, 50_000).tolist()):
        tokens = RNG.integers(0, 30_000, length)
        item = {"name": f"utt{number}", "label": length % 7, "x": np.ones((length, 4), "f4"), "ids": tokens.tolist()}
        yield item | ({"mask": tokens > 99} if length % 2 else {})


def write_pickle(folder, items):
    folder.mkdir()
    (folder / "a.pkl").write_bytes(pickle.dumps(list(items)))


def write_sparse_lines(folder, keys):
    folder.mkdir()
    lines = (json.dumps(item, default=np.ndarray.tolist) + "\n" for item in sparse_items(keys))
    (folder / "a.jsonl").write_text("".join(lines))


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def copy_or_hash(source, scratch):
    """The slower of `cp` with `sync`, and SHA-256."""

    def copy():
        subprocess.run(["cp", "-r", "--reflink=never", source, scratch], check=True)
        os.sync()

    def digest():
        for path in source.iterdir():
            with path.open("rb", buffering=0) as file:
                sha256, buffer = hashlib.sha256(), memoryview(bytearray(1 << 18))
                while count := file.readinto(buffer):
                    sha256.update(buffer[:count])

    copying, hashing = timed(copy), timed(digest)
    print(f"    cp and sync {copying:.2f} s, SHA-256 {hashing:.2f} s", file=sys.stderr)
    return max(copying, hashing)


def read_hdf5(source, scratch):
    """Every dataset through h5py's usual interface. A long file is timed on its first tenth."""
    with h5py.File(source / "train.data") as file:
        count = min(len(file), BASELINE_ITEMS // 100)
        start = time.perf_counter()
        for number in range(count):
            for dataset in file[str(number)].values():
                torch.from_numpy(dataset[()]) if dataset.shape else dataset[()].item()
        return (time.perf_counter() - start) * len(file) / count


def read_zst(source, scratch):
    """Unpickles and makes int64 tensors. The files are alike, so a long set is timed on its first few."""
    paths, files, items = sorted(source.iterdir()), 0, 0
    start = time.perf_counter()
    while files < len(paths) and items < BASELINE_ITEMS:
        with zstandard.open(paths[files]) as stream:
            pairs = pickle.load(stream)
        for pair in pairs:
            for array in pair.values():
                torch.from_numpy(array).long()
        files, items = files + 1, items + len(pairs)
    return (time.perf_counter() - start) * len(paths) / files


def plain_read(read):
    """The time that a container's own library takes to load every file."""
    return lambda source, scratch: sum(timed(read, path) for path in source.iterdir())


def load_hdf5(path):
    with h5py.File(path) as file:
        return [dataset[()] for dataset in file.values()]


def load_lines(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        for line in file:
            json.loads(line)


def load_npz(path):
    with np.load(path) as arrays:
        return dict(arrays)


READ_NPZ, READ_HDF5, READ_LINES = map(plain_read, (load_npz, load_hdf5, load_lines))
READ_PARQUET, READ_PICKLE = plain_read(pq.read_table), plain_read(lambda path: pickle.loads(path.read_bytes()))
CASES = {
    "pt": (lambda folder: write_pt(folder, 4), copy_or_hash),
    "pt-x10": (lambda folder: write_pt(folder, 40), copy_or_hash),
    "pt-4GB": (lambda folder: write_pt(folder, 1, (1000, 512, 4096), torch.bfloat16), copy_or_hash),
    "pkl": (lambda folder: write_pkl(folder, 4), copy_or_hash),
    "pkl-x10": (lambda folder: write_pkl(folder, 40), copy_or_hash),
    "pkl-4GB": (lambda folder: write_pkl(folder, 1, 800_000_000), copy_or_hash),
    "npy": (lambda folder: write_npy(folder, 500), copy_or_hash),
    "npy-x10": (lambda folder: write_npy(folder, 5000), copy_or_hash),
    "hdf5": (lambda folder: write_hdf5(folder, 10_000), read_hdf5),
    "hdf5-x10": (lambda folder: write_hdf5(folder, 100_000), read_hdf5),
    "zst-400k": (lambda folder: write_zst(folder, 1, 400_000), read_zst),
    "zst-400k-protocol-4": (lambda folder: write_zst(folder, 1, 400_000, 4), read_zst),
    "zst": (lambda folder: write_zst(folder, 13), read_zst),
    "zst-x10": (lambda folder: write_zst(folder, 131), read_zst),
    "npz": (lambda folder: write_columns(folder, "a.npz", np.savez), READ_NPZ),
    "npz-deflated": (lambda folder: write_columns(folder, "a.npz", np.savez_compressed, 400_000), READ_NPZ),
    "hdf5-columns": (lambda folder: write_columns(folder, "a.h5", save_hdf5), READ_HDF5),
    "hdf5-gzip": (lambda folder: write_columns(folder, "a.h5", partial(save_hdf5, compression=1), 400_000), READ_HDF5),
    "jsonl": (lambda folder: write_lines(folder, "a.jsonl", open), READ_LINES),
    "jsonl-gzip": (lambda folder: write_lines(folder, "a.jsonl.gz", partial(gzip.open, compresslevel=1)), READ_LINES),
    "parquet": (lambda folder: write_parquet(folder, pa.Table.from_pylist(list(documents()))), READ_PARQUET),
    "parquet-repeats": (lambda folder: write_parquet(folder, repeated_text()), READ_PARQUET),
    "sparse-30": (lambda folder: write_pickle(folder, sparse_items(30)), READ_PICKLE),
    "sparse-300": (lambda folder: write_pickle(folder, sparse_items(300)), READ_PICKLE),
    "sparse-jsonl": (lambda folder: write_sparse_lines(folder, 30), READ_LINES),
    "mixed-pickle": (lambda folder: write_pickle(folder, mixed_items()), READ_PICKLE),
}


def command(*arguments):
    """Seconds, and the most private memory that any one of its processes was seen to hold."""
    start, peak = time.perf_counter(), 0
    job = psutil.Popen([sys.executable, "-m", "shardset.cli", *arguments], stdout=subprocess.DEVNULL)
    while True:
        with contextlib.suppress(psutil.NoSuchProcess):
            for memory in (process.memory_info() for process in (job, *job.children(recursive=True))):
                peak = max(peak, memory.rss - memory.shared)
        with contextlib.suppress(psutil.TimeoutExpired):
            if job.wait(0.1):
                sys.exit("The command failed.")
            return time.perf_counter() - start, peak


def clear(folder):
    shutil.rmtree(folder, ignore_errors=True)
    os.sync()


def measure(name, source, dest, repeat, verify):
    runs = []
    for _ in range(repeat):
        clear(dest)
        baseline = CASES[name][1](source, dest)
        clear(dest)
        runs.append((baseline, *command("convert", source, "-o", dest)))
    baselines, times, peaks = zip(*runs, strict=True)
    baseline, seconds = statistics.median(baselines), statistics.median(times)
    size = sum(path.stat().st_size for path in source.iterdir())
    cells = [name, f"{size / 1e6:,.0f} MB", f"{baseline:.2f} s", f"{seconds:.2f} s", f"{baseline / seconds:.2f}"]
    cells += [f"{max(peaks) / 1e6:.0f} MB", f"{command('verify', dest)[0]:.1f} s" if verify else ""]
    print(f"| {' | '.join(cells)} |", flush=True)
    clear(dest)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--repeat", type=int, default=3, help="runs to take the median of; 0 only writes sources")
    parser.add_argument("--keep", action="store_true", help="keep the sources for another run")
    parser.add_argument("--verify", action="store_true", help="time `shardset verify` too")
    options = parser.parse_args()
    options.scratch.mkdir(parents=True, exist_ok=True)
    print("| case | source | baseline | convert | baseline / convert | memory | verify |\n" + "|---" * 7 + "|")
    for name in options.cases or CASES:
        source = options.scratch / name
        if not source.exists():
            CASES[name][0](source)
        if options.repeat:
            measure(name, source, options.scratch / "converted", options.repeat, options.verify)
        if not options.keep:
            clear(source)


if __name__ == "__main__":
    main()
