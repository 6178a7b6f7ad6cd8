import copy
import gzip
import json
import operator
import subprocess
import sys
import threading
from collections import UserDict

import numpy as np
import pytest
import torch
from support import legacy_files
from support.conversions import assert_items, refused, snapshot
from support.datasets import assert_same, random_items, write

from shardset.converters import convert, verify
from shardset.format import ShardsetError, Store, UsageError, Writer


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def mapped(source, dest, function, **options):
    convert(source, dest, map=function, **{"workers": 0} | options)
    return Store(dest)


def encode(batch):
    return {"ids": [list(text.encode()) for text in batch["text"]]}


@pytest.fixture
def texts(old):
    texts = [f"text {number} " * (number % 4) for number in range(60)]
    write_lines(old / "a_0.jsonl", ({"text": text, "n": n} for n, text in enumerate(texts[:40])))
    write_lines(old / "a_1.jsonl", ({"text": text, "n": n} for n, text in enumerate(texts[40:], 40)))
    return texts


def test_only_the_result_is_stored_and_verify_refuses_it(old, new, texts):
    [summary] = convert(old, new, map=encode, batch_size=7, task_size=500, workers=0).datasets
    assert_items(Store(new), [{"ids": np.array(list(text.encode()), np.int64)} for text in texts])
    assert [(part.name, part.stop) for part in Store(new).parts] == [("a_0.jsonl", 40), ("a_1.jsonl", 60)]
    assert summary.notes == ["Not stored, since the function did not return them: text, n."]
    with pytest.raises(ShardsetError, match=r"function encode made .* Keep the originals"):
        verify(new)


@pytest.mark.parametrize("nothing", [None, {}, {"n": []}, {"n": np.empty((0, 3))}])
def test_a_batch_may_give_nothing_or_more(old, new, texts, nothing):
    def twice(batch):
        kept = [n for n in batch["n"] if 20 <= n < 30 for _ in range(2)]
        return {"n": kept} if kept else nothing

    assert mapped(old, new, twice, batch_size=4, task_size=900).rows("n").tolist() == sorted([*range(20, 30)] * 2)


def test_a_function_that_never_returns_anything_is_a_mistake(old, new, texts):
    refused(old, new, "returned nothing for any batch", UsageError, map=lambda batch: batch.update(m=1), workers=0)


@pytest.mark.parametrize(
    "pack",
    [
        lambda rows: rows,
        lambda rows: list(rows),
        lambda rows: (row for row in rows),
        lambda rows: [list(row) for row in rows],
        lambda rows: torch.from_numpy(rows).requires_grad_(),
        lambda rows: list(torch.from_numpy(rows)),
        lambda rows: [list(row) for row in torch.from_numpy(rows)],
    ],
)
def test_results_of_any_make_keep_their_type(old, new, texts, pack):
    def function(batch):
        return UserDict(x=pack(np.arange(6, dtype="f4").reshape(2, 3) + np.float32(batch["n"])[:, None, None]))

    assert_items(mapped(old, new, function), [{"x": np.arange(6, dtype="f4").reshape(2, 3) + n} for n in range(60)])


def test_records_can_be_read_either_way_and_options_apply_to_the_result(old, new):
    write_lines(old / "a.jsonl", [{"meta": {"lang": "en", "score": {"a": 1}}}, {"other": 1}])

    def function(batch):
        assert batch["meta/lang"] == ["en", None]
        return {"copy": batch["meta"], "n": [1, 2], "junk": [object()] * 2}

    store = mapped(old, new, function, fields=["copy", "n"], rename={"n": "m"}, cast={"n": "int8"})
    assert_items(store, [{"copy/lang": "en", "copy/score/a": 1, "m": np.int8(1)}, {"m": np.int8(2)}])


NESTED = [{"meta": {"lang": "en"}}, {"meta": None}, {"meta": {}}, {"meta": {"lang": "fr"}}]


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("read", [operator.getitem, lambda b, key: b.get(key), lambda b, key: key in b and b.pop(key)])
def test_dicts_are_whole_whatever_other_records_hold_there(old, new, count, read):
    write_lines(old / "a.jsonl", NESTED[:count])
    store = mapped(old, new, lambda batch: {"seen": list(map(json.dumps, read(batch, "meta")))})
    assert [json.loads(item["seen"]) for item in store] == [record["meta"] for record in NESTED[:count]]


@pytest.mark.parametrize(
    "function",
    [
        lambda batch: {**batch},
        lambda batch: {key: batch[key][:4] for key in batch},
        lambda batch: {"meta": batch["meta"]},
        lambda batch: operator.setitem(batch, "meta", copy.deepcopy(batch["meta"])) or batch,
    ],
)
def test_dicts_that_come_back_are_stored_as_without_a_function(old, new, tmp_path, function):
    write_lines(old / "a.jsonl", NESTED)
    assert_same(list(mapped(old, new, function)), list(mapped(old, tmp_path / "plain", None)))


def test_a_stream_reaches_the_function_whole_and_may_be_changed(old, new):
    legacy_files.pkl_segment(old, np.arange(1000, dtype="i4"))

    def chunks(batch):
        [tokens] = batch["sequence"]
        tokens += 1
        return {"ids": tokens.reshape(-1, 100)}

    store = mapped(old, new, chunks, task_size=500)
    assert_items(store, [{"ids": row} for row in np.arange(1, 1001, dtype="i4").reshape(10, 100)])
    refused(old, new / "x", "split_after", UsageError, map=chunks, split_after=0)


def test_a_compressed_file_is_shared_finely(old, new):
    (old / "a.jsonl.gz").write_bytes(gzip.compress(b"".join(b'{"n": %d}\n' % n for n in range(200))))
    store = mapped(old, new, lambda batch: {"n": batch["n"], "first": batch["n"][:1] * len(batch["n"])}, task_size=50)
    assert store.rows("n").tolist() == list(range(200)) and len(set(store.rows("first"))) > 4


def test_large_items_make_smaller_batches(tmp_path, new, monkeypatch):
    monkeypatch.setattr("shardset.converters.mapping.records.MOST_BYTES", 2500)
    write(tmp_path / "source", [{"x": np.zeros(1000, "u1"), "y": None if n else "a"} for n in range(7)])
    store = mapped(tmp_path / "source", new, lambda batch: {"size": [len(batch["x"])]})
    assert store.rows("size").tolist() == [3, 3, 1]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: 1 / 0, r"function raised ZeroDivisionError: division by zero\. The record is .*'n': 53"),
        (object, "in the result of .*function, field 'x': a value of type object"),
        (lambda: 300, "field 'x': int8 can't hold the value 300"),
    ],
)
def test_an_error_names_the_file_and_the_record(old, new, texts, fault, message):
    def function(batch):
        numbers = batch.pop("n")
        return {"x": [fault() if n == 53 else 1 for n in numbers]}

    with pytest.raises(ShardsetError, match=rf"a_1\.jsonl: record 13 \(counting from 0\): .*{message}") as caught:
        mapped(old, new, function, batch_size=6, task_size=300, cast={"x": "int8"})
    assert (caught.value.path.name, caught.value.item) == ("a_1.jsonl", 13)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: batch["txet"], "KeyError: 'txet'. The batch has the keys text, n"),
        (lambda batch: batch["n"], "returned a list, not a dict"),
        (lambda batch: {"x": "abc"}, "one str for 'x'"),
        (lambda batch: {"x": batch["n"], "y": []}, "different lengths"),
        (lambda batch: {"x": [1 / (4 - len(batch["n"]))]}, "records 0 to 3 .*ZeroDivisionError"),
    ],
)
def test_mistakes(old, new, texts, function, message):
    refused(old, new, message, map=function, batch_size=4, workers=0)


def test_a_function_that_cannot_be_sent_runs_here(old, new, texts):
    def function(batch, lock=threading.Lock()):  # noqa: B008
        return batch

    refused(old, new, "can't be sent .* workers=0", UsageError, map=function)
    assert len(mapped(old, new, function)) == 60


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("function", [None, lambda batch: batch])
def test_a_dataset_is_a_source(tmp_path, new, seed, function):
    items = random_items(np.random.default_rng(seed), 30)
    write(tmp_path / "source", items, shard_size=200)
    assert_same(
        list(mapped(tmp_path / "source", new, function, task_size=2000, batch_size=7)), list(Store(tmp_path / "source"))
    )


def test_datasets_bring_their_parts_attachments_and_metadata(tmp_path, new):
    with Writer(tmp_path / "source", metadata={"rate": 50}) as writer:
        writer.extend({"n": np.arange(3)})
        writer.part("late", {"day": 2})
        writer.extend({"n": np.arange(3, 9)})
        writer.attach(b"abc", "vocab")
    store = mapped(tmp_path / "source", new, lambda batch: {"n": [n for n in batch["n"] if n % 2]}, task_size=30)
    assert [(p.name, p.start, p.stop, p.metadata) for p in store.parts] == [
        ("source", 0, 1, {}),
        ("late", 1, 4, {"day": 2}),
    ]
    assert (store.metadata["rate"], store.attachments["vocab"].read_bytes()) == (50, b"abc")
    with pytest.raises(ShardsetError, match="source: record 7 "):
        mapped(tmp_path / "source", tmp_path / "x", lambda batch: {"n": [1 / int(n - 7) for n in batch["n"]]})
    refused([tmp_path / "source", tmp_path / "source/manifest.json"], tmp_path / "y", "is no dataset", UsageError)


SCRIPT = """
import os, sys
from shardset.converters import convert

def shifting(by):
    return lambda batch: {"n": [n + by for n in batch["n"]], "size": [len(batch["n"])] * len(batch["n"])}

print("started")
convert("old", sys.argv[1], map=shifting(5), batch_size=9, task_size=300, workers=int(sys.argv[2]))
"""


@pytest.mark.slow
def test_a_closure_in_an_unguarded_script_gives_the_same_bytes_on_any_workers(old, tmp_path, texts):
    (tmp_path / "script.py").write_text(SCRIPT)
    for count in "023":
        printed = subprocess.check_output([sys.executable, "script.py", count, count], cwd=tmp_path, text=True)
        assert printed == "started\n" and snapshot(tmp_path / count) == snapshot(tmp_path / "0")
    assert Store(tmp_path / "3").rows("n").tolist() == list(range(5, 65))
