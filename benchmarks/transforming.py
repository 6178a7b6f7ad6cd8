"""Times map, add_fields, stats and export, beside `datasets` with the same workers.

Each time is of a fresh process, once its imports and the tokenizer are loaded. For stats those include numba and
its compiled loop.
"""

import argparse
import json
import os
import shutil
import sysconfig
import tempfile
import time
from pathlib import Path

import ml_dtypes
import numpy as np
from measure import process

from shardset.converters import add_fields, convert, export, stats
from shardset.converters.operations.moments import moments_of
from shardset.format import Store, Writer, merge

STEP = 16 << 20
MEGABYTES = {"tokenize": 100, "map": 250, "add_fields": 250, "stats": 1000, "export": 250}


def write_text(path, size):
    """Documents of 2 kB on average, cut from the prose and code of Python's standard library."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text, rng = " ".join(" ".join(file.read_text("utf-8").split()) for file in files), np.random.default_rng(0)
    with path.open("w") as file:
        while file.tell() < size:
            start = rng.integers(len(text))
            file.write(json.dumps({"text": text[start : start + rng.integers(200, 3800)]}) + "\n")


def write_ragged(path, size, dtype, row, longest):
    rng = np.random.default_rng(0)
    count = STEP * 2 // (np.dtype(dtype).itemsize * int(np.prod(row)) * longest)
    with Writer(path) as writer:
        for _ in range(max(1, size // STEP)):
            lengths = rng.integers(1, longest, count)
            values = rng.random((lengths.sum(), *row), np.float32) * 50_000
            writer.extend({"x": values.astype(dtype)}, lengths={"x": lengths})


def write_arrow(path, source):
    import datasets

    datasets.disable_progress_bars()
    export(source, path.with_suffix(".parquet"), overwrite=True)
    datasets.Dataset.from_parquet(str(path.with_suffix(".parquet")), cache_dir=path / "cache").save_to_disk(path)
    shutil.rmtree(path / "cache")


def made(path, write, *arguments):
    if not path.exists():
        write(path, *arguments)
    return path


def halves(batch):
    return {"x": [x[: len(x) // 2] for x in batch["x"]]}


def labels(batch):
    return {"label": [x % 7 if x.ndim == 1 else x.argmax(1) for x in batch["x"]]}


def tokenizing():
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2", model_max_length=1 << 30)
    return lambda batch: {"input_ids": tokenizer(batch["text"])["input_ids"]}


def ours(job, source, out, workers):
    function = tokenizing() if job == "tokenize" else {"map": halves, "add_fields": labels}[job]
    if job == "add_fields":
        merge([source], out)
        return timed(lambda: add_fields(out, function, ["x"], workers=workers))
    return timed(lambda: convert(source, out, map=function, workers=workers))


def theirs(job, source, out, workers):
    """For arrays it gets its faster format, numpy."""
    import datasets

    datasets.disable_progress_bars()
    options = {"batched": True, "num_proc": workers or None, "cache_file_name": str(out / "result.arrow")}
    if job == "tokenize":
        function, load = tokenizing(), datasets.Dataset.from_json
        return timed(lambda: load(str(source), cache_dir=out).map(function, remove_columns="text", **options))
    function = halves if job == "map" else labels
    return timed(lambda: datasets.load_from_disk(source).with_format("numpy").map(function, **options))


def timed(action):
    """The seconds on the clock, and those of the CPUs in this process and in the workers that have ended."""
    start, used = time.perf_counter(), sum(os.times()[:4])
    action()
    return time.perf_counter() - start, sum(os.times()[:4]) - used


def read_all(path):
    store = Store(path)
    field = store.fields["x"]
    step = STEP // (field.row_size * field.dtype.itemsize)
    for start in range(0, field.rows, step):
        store.rows("x", start, min(start + step, field.rows))


def reading(job, source, out, workers):
    if job == "stats":
        moments_of(np.array(Store(source).fields["x"].values.borrow(0, 1))[None])  # The first run ever compiles.
        return timed(lambda: stats(source, "x", workers=workers))
    return timed(lambda: export(source, out / "x.parquet", workers=workers) if job == "export" else read_all(source))


def run(contender, job, source, workers):
    """The seconds, and the megabytes written."""
    out = source.with_name("out")
    shutil.rmtree(out, ignore_errors=True)
    with process() as fresh:
        seconds, cpu = fresh.submit(contender, job, source, out, workers).result()
    written = sum(file.stat().st_size for file in out.rglob("*") if file.is_file() and file.stat().st_nlink == 1)
    shutil.rmtree(out, ignore_errors=True)
    return f"{seconds:.2f} s ({cpu:.1f} of CPU)" + f", {written / 1e6:,.1f} MB" * bool(written)


def measure(job, folder, megabytes, workers):
    size = megabytes * 10**6
    if job == "tokenize":
        text = made(folder / f"text-{megabytes}.jsonl", write_text, size)
        yield "text", {each.__name__: (each, job, text, workers) for each in (ours, theirs)}
        return
    shapes = {"tokens": (np.int32, (), 1000), "frames": (np.float32, (80,), 400)}
    if job == "stats":
        shapes |= {"bfloat16": (ml_dtypes.bfloat16, (768,), 400), "float16": (np.float16, (768,), 400)}
    for name, shape in shapes.items():
        source = made(folder / f"{name}-{megabytes}", write_ragged, size, *shape)
        if job in ("stats", "export"):
            yield name, {each: (reading, each, source, None) for each in (job, "Store.rows")}
        else:
            arrow = made(folder / f"{name}-{megabytes}-arrow", write_arrow, source)
            yield name, {"ours": (ours, job, source, workers), "theirs": (theirs, job, arrow, workers)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(MEGABYTES))
    parser.add_argument("--folder", type=Path, help="Keeps the inputs between runs. The default is a temporary one.")
    parser.add_argument("--megabytes", type=int, help=f"The default is {MEGABYTES}.")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--only", help="One contender, such as ours; any other word only writes the inputs.")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.folder or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for job in options.jobs:
            megabytes = options.megabytes or MEGABYTES[job]
            for data, contenders in measure(job, folder, megabytes, options.workers):
                results = [f"{name} {run(*each)}" for name, each in contenders.items() if options.only in (None, name)]
                print(f"{job:11} {megabytes:5,} MB of {data:9}", "; ".join(results), flush=True)


if __name__ == "__main__":
    main()
