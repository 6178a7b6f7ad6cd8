import bz2
import gzip
import json
import lzma

import numpy as np
import pytest
import zstandard
from support.conversions import assert_items, converted, refused

from shardset.converters import convert
from shardset.converters.containers import json_lines
from shardset.converters.kinds.json_lines import JsonLines
from shardset.format import Store

PACKERS = {"": bytes, ".gz": gzip.compress, ".zst": zstandard.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
LINES = "".join(json.dumps({"n": n, "text": "é" * (n % 7)}) + "\n" for n in range(200)).encode()


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_file_is_cut_among_tasks(old, new, suffix, monkeypatch):
    monkeypatch.setattr(JsonLines, "least_task_size", 50)  # so that verify cuts it too, and elsewhere
    (old / f"a.jsonl{suffix}").write_bytes(data := PACKERS[suffix](LINES))
    store = converted(old, new, task_size=len(data) // 4, workers=1)
    assert_items(store, [{"n": n, "text": "é" * (n % 7)} for n in range(200)])
    assert (len(store.parts), len(store.fields["n"].values.shards)) == (1, 4)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("block", [1, 3, 99])
def test_each_line_is_in_one_range_wherever_the_cuts_fall(old, monkeypatch, suffix, block):
    monkeypatch.setattr("shardset.converters.containers.file_bytes.BLOCK_BYTES", block)
    text = b'\xef\xbb\xbf1\n\n"long"\r\n3\n \n4'
    (path := old / f"a.jsonl{suffix}").write_bytes(PACKERS[suffix](text))
    for first in range(len(text) + 2):
        for second in range(first, len(text) + 2):
            ranges = (0, first), (first, second), (second, None)
            runs = [run for ends in ranges for run in json_lines.read_values(path, *ends)]
            assert [value for run in runs for value in run] == [1, "long", 3, 4], (first, second)


def test_a_bad_line_and_a_bad_value_are_named_by_their_place_in_the_file(old, new):
    (old / "a.jsonl").write_bytes(LINES + b'\n{"n": 300}\n{"n": \n')
    refused(old, new, "a.jsonl: line 203 is not one JSON value", task_size=1000, workers=1)
    (old / "a.jsonl").write_bytes(LINES + b'\n{"n": 300}\n')
    refused(old, new, "a.jsonl: item 200, field 'n'", task_size=1000, workers=1, cast={"n": "uint8"})


@pytest.mark.parametrize("suffix", list(PACKERS)[1:])
@pytest.mark.parametrize("lost", [1, 9, 60])
def test_a_compressed_file_that_is_cut_short(old, new, suffix, lost):
    (old / f"a.jsonl{suffix}").write_bytes((PACKERS[suffix](LINES) * 2)[:-lost])
    refused(old, new, "damaged or cut short")


def test_a_list_of_files_beside_other_data_is_not_taken_for_it(old, new):
    (old / "files.jsonl").write_bytes(LINES)
    np.save(old / "a.npy", np.ones((2, 2)))
    refused(old, new, "several kinds")
    np.save(old / "a.npy", np.ones((2, 2000)))
    assert convert(old, new).skipped == [old / "files.jsonl"]


def test_lines_under_the_suffix_json_are_told_from_documents(old, new):
    (old / "train.json").write_text('{"a": 1}\n{"a": 2}\n')
    (old / "info.json").write_text('{\n"a": {}\n}')
    assert convert(old, new).skipped == [old / "info.json"]
    assert Store(new).rows("a").tolist() == [1, 2]


def test_one_json_list_is_not_taken_for_one_item(old, new):
    (old / "a.json.gz").write_bytes(gzip.compress(b'[{"a": 1}, {"a": 2}]\n'))
    refused(old, new, "a.json.gz: it holds one JSON list")
