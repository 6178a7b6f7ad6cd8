import json
import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from support.datasets import random_items, write

from shardset.format import Store, Violation, Writer, validate
from shardset.format.check import contents, validation
from shardset.format.conformance import Case, load_cases
from shardset.format.conformance.building import Blueprint
from shardset.format.conformance.cases import CaseField
from shardset.format.conformance.faults import FAULTS
from shardset.format.spec import manifest


def faulty(path, *names):
    dataset = Blueprint(load_cases()["mixed"])
    for rule, _, name in (name.partition(".") for name in names):
        FAULTS[rule][name](dataset)
    dataset.save(path)
    return path


def rules(path, **options):
    return sorted(violation.rule for violation in validate(path, **options))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(contents, "BLOCK_BYTES", 5)
    monkeypatch.setattr(contents, "SCAN_ITEMS", 4)
    monkeypatch.setattr(validation, "_THREADED_BYTES", 4100)


@pytest.mark.parametrize("seed", range(30))
def test_whatever_the_writer_writes_is_valid(tmp_path, seed, small_blocks):
    write(tmp_path, random_items(np.random.default_rng(seed)), shard_size=40)
    assert validate(tmp_path) == []


@pytest.mark.parametrize("kind", ["text", "json"])
def test_a_scan_in_blocks_agrees_with_decoding_each_value(tmp_path, kind, small_blocks):
    rng, verdicts = np.random.default_rng(0), set()
    for trial in range(150):
        texts = ["".join(rng.choice(list("aé語🙂"), rng.integers(0, 5))) for _ in range(rng.integers(1, 10))]
        values = [(text if kind == "text" else f'"{text}"').encode() for text in texts]
        at = rng.integers(len(values))
        if trial % 3 == 1:  # move a boundary
            values[at : at + 1] = values[at][: (cut := rng.integers(6))], values[at][cut:]
        elif trial % 3 == 2:
            values[at] = values[at][: rng.integers(6)] + rng.bytes(1) + values[at][rng.integers(6) :]
        fields = [CaseField("x", "bytes", "U8", (None,))]
        dataset = Blueprint(Case(name="", about="", fields=fields, items=[{"x": value.hex()} for value in values]))
        dataset.fields["x"]["kind"] = kind
        dataset.save(tmp_path / str(trial))
        try:
            [value.decode() if kind == "text" else json.loads(value.decode() or "[]") for value in values]
            wanted = []
        except ValueError:
            wanted = [f"value-{kind}"]
        assert rules(tmp_path / str(trial)) == wanted, values
        verdicts.add(bool(wanted))
    assert verdicts == {False, True}


@pytest.mark.parametrize("threaded", [0, 2**20])
def test_independent_faults_are_all_reported(tmp_path, monkeypatch, threaded):
    monkeypatch.setattr(validation, "_THREADED_BYTES", threaded)
    names = ["file-checksum.attachment", "file-present.missing", "item-shape.product", "offsets-order.falling"]
    names += ["part-range.overlap", "shard-rows.split-row", "value-bool.values", "value-json.nan", "value-text.latin-1"]
    assert set(rules(faulty(tmp_path, *names))) == {name.partition(".")[0] for name in names}


def test_each_damaged_file_is_named_and_quick_checksums_the_index_alone(tmp_path):
    store = write(tmp_path, [{"x": np.ones(n)} for n in (1, 2, 1, 2)], shard_size=16)
    shards, [offsets] = store.manifest.fields[0].values, store.manifest.fields[0].offsets
    for entry in (shards[0], shards[2], offsets):
        (tmp_path / entry.path).write_bytes((tmp_path / entry.path).read_bytes().replace(b'"data"', b'"date"'))
    assert {v.file for v in validate(tmp_path)} == {str(tmp_path / e.path) for e in (shards[0], shards[2], offsets)}
    assert [v.file for v in validate(tmp_path, quick=True)] == [str(tmp_path / offsets.path)]


def test_two_entries_for_one_path_are_both_checked(tmp_path):
    dataset = Blueprint(load_cases()["same-lengths"])
    dataset.fields["tokens"]["offsets"][0]["sha256"] = "0" * 64
    dataset.save(tmp_path)
    assert rules(tmp_path) == ["file-checksum"]


def test_progress_reaches_the_size_of_the_dataset(tmp_path, small_blocks):
    store, calls = write(tmp_path, [{"x": np.ones(n)} for n in (1, 2)], shard_size=16), []
    validate(tmp_path, progress=lambda *numbers: calls.append(numbers))
    assert calls == sorted(calls) and calls[-1] == (store.nbytes, store.nbytes)


def test_memory_does_not_grow_with_the_data(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "BLOCK_BYTES", 2**14)
    monkeypatch.setattr(contents, "SCAN_ITEMS", 2**12)
    lengths = np.arange(10**6) % 7
    with Writer(tmp_path) as writer:
        writer.extend({"x": np.ones(lengths.sum(), bool)}, lengths={"x": lengths})
        writer.add({"text": "é" * 2**21})
    tracemalloc.start()
    try:
        assert validate(tmp_path) == []
        assert tracemalloc.get_traced_memory()[1] < 2 * 10**6
    finally:
        tracemalloc.stop()


def test_claims_cost_nothing_until_files_back_them(tmp_path):
    dataset = Blueprint(load_cases()["absent-everywhere"])
    dataset.manifest["items"] = dataset.fields["x"]["presence"][0]["count"] = 2**50
    dataset.save(tmp_path / "a")
    assert rules(tmp_path / "a") == ["shard-matches"]
    dataset.fields["x"].update(presence=None, kind="text", dtype="U8")
    dataset.save(tmp_path / "b")
    assert rules(tmp_path / "b") == []


def test_a_manifest_past_the_limit_is_refused_unread(tmp_path):
    os.truncate(faulty(tmp_path) / "manifest.json", manifest.MAX_MANIFEST_BYTES + 1)
    assert rules(tmp_path) == ["manifest-file"]


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to(path.name)], ids=["pipe", "link-loop"])
def test_a_file_that_is_not_one(tmp_path, make):
    [path] = faulty(tmp_path).glob("attachments/*")
    path.unlink()
    make(path)
    assert rules(tmp_path) == ["file-present"]


def test_a_download_cache_may_link_every_file_into_one_folder(tmp_path):
    root = faulty(tmp_path / "snapshot")
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(path for path in list(root.rglob("*")) if path.is_file()):
        path.symlink_to(path.rename(tmp_path / "blobs" / str(number)))
    assert validate(root) == []
    (root / "manifest.json").write_bytes((root / "manifest.json").rename(tmp_path / "link").read_bytes())
    assert set(rules(root)) == {"path-inside"}


def relink(link, target):
    """Move the file at the end of a link, and point the link there."""
    target.parent.mkdir(parents=True, exist_ok=True)
    link.resolve().rename(target)
    link.unlink(missing_ok=True)
    link.symlink_to(target)


@pytest.mark.parametrize(
    ("linked", "place", "valid"),
    [
        ("manifest's blob", f"cache/blobs/ab/{'ab' * 32}", True),
        ("blob", f"cache/blobs/ab/{'ab' * 32}", True),
        ("file", f"cache/blobs/ab/{'ab' * 32}", False),
        ("blob", f"cache/blobs/cd/{'ab' * 32}", False),
        ("blob", f"blobs/ab/{'ab' * 32}", False),
        ("blob", f"cache/other/blobs/{'ab' * 32}", False),
        ("blob", "cache/blobs/to/token", False),
        ("blob", "cache/token", False),
    ],
)
def test_a_blob_may_link_on_to_the_caches_shared_store_and_nowhere_else(tmp_path, linked, place, valid):
    (dataset := Blueprint(load_cases()["mixed"])).download("repository")
    dataset.save(root := tmp_path / "snapshots/main")
    file = root / "manifest.json" if linked == "manifest's blob" else next(root.glob("shards/*"))
    relink(file if linked == "file" else file.parent / file.readlink(), tmp_path / place)
    assert rules(root) == ([] if valid else ["path-inside"])


def test_a_linked_folder_may_not_lead_outside(tmp_path):
    root = faulty(tmp_path / "set")
    (root / "shards").symlink_to(shutil.move(root / "shards", root / "moved"))
    assert validate(root) == []
    (root / "moved").symlink_to(shutil.move(root / "moved", tmp_path / "set-2"))
    assert set(rules(root)) == {"path-inside"}
    with pytest.raises(Violation, match="path-inside"):
        Store(root)[0]


def test_the_command(tmp_path):
    def run(*words):
        done = subprocess.run(
            [sys.executable, "-m", "shardset.cli", "validate", *words], capture_output=True, text=True
        )
        assert done.stderr == ""
        return done.returncode, done.stdout

    path = faulty(tmp_path / "[red]\x1b", "value-text.latin-1")
    status, text = run(path)
    assert status == 1 and "[value-text]" in text and "[red]\\x1b: invalid: 1 violation\n" in text
    status, text = run(path, "--json")
    assert status == 1 and json.loads(text)["violations"] == [vars(violation) for violation in validate(path)]
    status, text = run(path, "--quick", "--json")
    assert (status, json.loads(text)) == (0, {"valid": True, "quick": True, "violations": []})
