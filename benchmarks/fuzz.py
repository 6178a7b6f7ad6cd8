"""Fuzzes one of the parsers of source files with atheris. Anything but a result or a ShardsetError is a finding.

    pip install atheris
    python benchmarks/fuzz.py TARGET CORPUS -max_total_time=600

The sources are called directly, without the job's handler that would turn any exception into a ShardsetError.
"""

import collections
import datetime
import gzip
import os
import pickle
import struct
import sys
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["shardset"]):
    from shardset.converters.containers.pickle import machine
    from shardset.converters.items.settling import Settler
    from shardset.converters.kinds.arrays import Arrays
    from shardset.converters.kinds.json_lines import JsonLines
    from shardset.converters.kinds.npy_len import NpyLen
    from shardset.converters.kinds.pickles import PklSegments
    from shardset.converters.kinds.pt_chunks import PtChunks
    from shardset.converters.kinds.tokens import Megatron, RawTokens
    from shardset.converters.options import Options
    from shardset.converters.scope import Scope
    from shardset.format import ShardsetError

# Each target's source and files. An input for several files holds them all, with SEPARATOR between them.
TARGETS = {
    "pickle": (PklSegments(), ["a_0.pkl"]),
    "torch": (PtChunks(), ["a_0_1.pt"]),
    "npy-len": (NpyLen(), ["0_1.npy", "0_1.len", "0_1.tsv", "0_1.km"]),
    "megatron": (Megatron(), ["a.bin", "a.idx"]),
    "npz": (Arrays(), ["a.npz"]),
    "json-lines": (JsonLines(), ["a.jsonl"]),
    "tokens": (RawTokens(Options(dtype="uint16")), ["a.bin"]),
}
SEPARATOR = b"<next file>"
TEXTS = b"1\r\n0\n2\n", b"/root\na\t1\nb\t2\nc\t3\n", b"1\n\n2 3\n"


def seeds(target, folder):
    import numpy as np
    import torch
    import zstandard

    tensor, array = torch.arange(12).reshape(2, 3, 2), np.arange(6, dtype=np.int16)
    values = [tensor.bfloat16(), {"a": tensor[:, 1], "b": {"c": 1.5, "d": ["x", None]}}, [tensor.to(torch.uint16)] * 2]
    values += [[{"src": array[:n], "tgt": array} for n in range(3)], (array.reshape(2, 3).T, np.float32(1), b"ab")]
    if target == "pickle":
        yield pickle.dumps([{"a": array[: n % 3].copy(), "b": array.copy()} for n in range(40)], 5)
        yield from (pickle.dumps(value, protocol) for value in values for protocol in (0, 2, 4, 5))
        yield pickle.dumps([{"a": array[: n % 3 + 1].copy(), "b": array.copy()} for n in range(40)], 4)
        unlike = [({f"k{n % 3}": array.reshape(2, 3).copy(), "n": n}, {"a": array.copy()}) for n in range(30)]
        yield from (pickle.dumps(value, protocol) for value in (unlike, {"a": unlike}) for protocol in (4, 5))
        builtin = {(1, "a"): {2}, "c": collections.Counter("ab"), "r": range(2), "t": datetime.datetime(2020, 1, 2)}
        builtin |= {"records": np.zeros(2, "i2,(2,)f4"), "days": np.zeros(2, "M8[D]"), "raw": bytearray(b"a")}
        yield from (pickle.dumps([builtin], protocol) for protocol in (0, 1, 4))
    elif target == "torch":
        tensor.note = "x"
        values.append([tensor])
        # Without CRCs, changes to the pickle inside the zip reach the unpickler.
        torch.serialization.set_crc32_options(False)
        for value, zipped in ((value, zipped) for value in values for zipped in (False, True)):
            torch.save(value, folder / "seed", _use_new_zipfile_serialization=zipped)
            yield (folder / "seed").read_bytes()
    elif target == "npy-len":
        np.save(folder / "seed.npy", array.reshape(3, 2))
        yield (folder / "seed.npy").read_bytes() + SEPARATOR + SEPARATOR.join(TEXTS)
    elif target == "npz":
        for save in (np.savez, np.savez_compressed):
            save(folder / "seed.npz", x=array.reshape(2, 3), y=np.zeros(2, "i2,U1"), z=np.zeros(2, "m8[s]"))
            yield (folder / "seed.npz").read_bytes()
        with (folder / "seed.npz").open("wb") as file:  # Without a zip's CRC, changes reach the header's parser.
            np.lib.format.write_array(file, np.zeros(2, [("歌", "i2", 2), ("t", "M8[s]")]), (3, 0))
        yield (folder / "seed.npz").read_bytes()
    elif target == "json-lines":
        lines = b'{"a": [1, 2.5], "b": {"c": NaN}}\r\n\n{"a": [[], null], "d": "\\u00e9"}\n[18446744073709551615]'
        yield from (lines, gzip.compress(lines), zstandard.compress(lines) * 2)
    elif target == "tokens":
        yield struct.pack("<7sQBQ", b"LITPKDS", 1, 8, 6) + array.tobytes()
        yield struct.pack("<3i", 20240520, 1, 6).ljust(1024, b"\0") + array.tobytes()
    else:
        index = struct.pack("<9sQBQQ2i2q2q", b"MMIDIDX", 1, 3, 2, 2, 2, 4, 0, 4, 0, 2)
        yield array.tobytes() + SEPARATOR + index
        yield array.tobytes() + SEPARATOR + index[:26] + index[34:-16]


def parse(source, paths, data):
    for path, content in zip(paths, [*data.split(SEPARATOR, len(paths) - 1), b"", b"", b""], strict=False):
        path.unlink(missing_ok=True)  # The last input's file may still be mapped.
        path.write_bytes(content)
    try:
        [piece], settler = source.relate([source.inspect(paths[0])], Scope(paths[:1])), Settler({}, {})
        for chunk in source.read(piece):
            chunk = settler.item(chunk) if isinstance(chunk, dict) else settler.batch(chunk)
            for value in (chunk if isinstance(chunk, dict) else chunk.values).values():
                # Reads every element, so that a view past the end of its file would crash.
                if hasattr(value, "tobytes"):
                    value.tobytes()
    except ShardsetError:
        pass


def main():
    target, corpus, *flags = sys.argv[1:]
    (source, names), corpus = TARGETS[target], Path(corpus)
    folder = corpus.with_name(f"{corpus.name}-files")
    folder.mkdir(parents=True, exist_ok=True)
    if not corpus.exists():
        corpus.mkdir()
        for number, seed in enumerate(seeds(target, folder)):
            (corpus / f"seed-{number}").write_bytes(seed)
    os.environ["SHARDSET_MAX_EXPANDED_BYTES"] = str(1 << 20)  # Every element is read, within the time limit.
    machine.ALWAYS_REMEMBERED = 256  # so that short inputs take the paths of long pickles
    warnings.simplefilter("error")
    paths = [folder / name for name in names]
    atheris.Setup([sys.argv[0], str(corpus), "-timeout=5", *flags], lambda data: parse(source, paths, data))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
