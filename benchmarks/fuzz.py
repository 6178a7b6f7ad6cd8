"""Fuzzes one of the parsers of source files with atheris. Anything but a result or a ShardsetError is a finding.

    pip install atheris
    python benchmarks/fuzz.py TARGET CORPUS -max_total_time=600

The sources are called directly, without the job's handler that would turn any exception into a ShardsetError.
"""

import pickle
import struct
import sys
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["shardset"]):
    from shardset.converters.kinds.megatron import Megatron
    from shardset.converters.kinds.npy_len import NpyLen
    from shardset.converters.kinds.pkl_segments import PklSegments
    from shardset.converters.kinds.pt_chunks import PtChunks
    from shardset.format import ShardsetError

# Each target's source and files. An input for two files holds both, with SEPARATOR between them.
TARGETS = {
    "pickle": (PklSegments(), ["a_0.pkl"]),
    "torch": (PtChunks(), ["a_0_1.pt"]),
    "npy-len": (NpyLen(), ["0_1.npy", "0_1.len"]),
    "megatron": (Megatron(), ["a.bin", "a.idx"]),
}
SEPARATOR = b"<next file>"


def seeds(target, folder):
    import numpy as np
    import torch

    tensor, array = torch.arange(12).reshape(2, 3, 2), np.arange(6, dtype=np.int16)
    values = [tensor.bfloat16(), {"a": tensor[:, 1], "b": {"c": 1.5, "d": ["x", None]}}, [tensor.to(torch.uint16)] * 2]
    values += [[{"src": array[:n], "tgt": array} for n in range(3)], (array.reshape(2, 3).T, np.float32(1), b"ab")]
    if target == "pickle":
        yield pickle.dumps([{"a": array[: n % 3].copy(), "b": array.copy()} for n in range(40)], 5)
        yield from (pickle.dumps(value, protocol) for value in values for protocol in (2, 4, 5))
    elif target == "torch":
        # Without CRCs, changes to the pickle inside the zip reach the unpickler.
        torch.serialization.set_crc32_options(False)
        for value, zipped in ((value, zipped) for value in values for zipped in (False, True)):
            torch.save(value, folder / "seed", _use_new_zipfile_serialization=zipped)
            yield (folder / "seed").read_bytes()
    elif target == "npy-len":
        np.save(folder / "seed.npy", array.reshape(3, 2))
        yield (folder / "seed.npy").read_bytes() + SEPARATOR + b"1\r\n0\n2\n"
    else:
        index = struct.pack("<9sQBQQ2i2q2q", b"MMIDIDX", 1, 3, 2, 2, 2, 4, 0, 4, 0, 2)
        yield array.tobytes() + SEPARATOR + index


def parse(source, paths, data):
    for path, content in zip(paths, [*data.split(SEPARATOR, len(paths) - 1), b""], strict=False):
        path.unlink(missing_ok=True)  # The last input's file may still be mapped.
        path.write_bytes(content)
    try:
        for chunk in source.read(source.inspect(paths[0])):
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
    warnings.simplefilter("error")
    paths = [folder / name for name in names]
    atheris.Setup([sys.argv[0], str(corpus), "-timeout=5", *flags], lambda data: parse(source, paths, data))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
