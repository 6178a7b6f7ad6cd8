"""Every release must read v1/. Never regenerate it: a new format version gets a folder of its own.

v1.json spells its content as a conformance case does, and was put together from the kit's cases, not read back from
the dataset. The fields "cut-*" and "loose-*" take liberties of SPEC.md that Writer does not.
"""

import hashlib
import json
from pathlib import Path

import msgspec
import pytest
from support.datasets import assert_same
from support.spec import read_with_example

from shardset.format import Store, validate
from shardset.format.conformance.cases import CaseField, from_case

DATASET = Path(__file__).with_name("v1")
EXPECTED = json.loads(DATASET.with_suffix(".json").read_bytes())


def test_it_is_unchanged_and_valid():
    checksum = hashlib.sha256((DATASET / "manifest.json").read_bytes()).hexdigest()
    assert checksum == "1c0e0aa911bddad4e24331e8a9e4bc9303f9cf8c8984caa5752bc24cd0bcf0df"
    assert validate(DATASET) == []


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_store_reads_it(io):
    store, fields = Store(DATASET, io=io), {field["name"]: CaseField(**field) for field in EXPECTED["fields"]}
    items = [{name: from_case(fields[name], value) for name, value in item.items()} for item in EXPECTED["items"]]
    assert_same(list(store), items)
    assert set(store.fields) == set(fields)
    assert [msgspec.structs.asdict(part) for part in store.parts] == EXPECTED["parts"]
    assert [{"name": n, "hex": path.read_bytes().hex()} for n, path in store.attachments.items()] == EXPECTED[
        "attachments"
    ]
    assert store.metadata == EXPECTED["metadata"]


def test_a_reader_that_shares_no_code_with_ours_agrees():
    found = read_with_example(DATASET)
    for dataset in (found, expected := dict(EXPECTED)):
        dataset["fields"] = {field["name"]: field for field in dataset["fields"]}
    assert_same(found, expected)
