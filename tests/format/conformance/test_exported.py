"""The exported datasets, against the validator, Store, the example reader and the JSON Schema."""

import json
import re
from typing import get_args

import jsonschema
import pytest
from support.datasets import assert_same
from support.spec import CASE_NAMES, ROOT, read_with_example

from shardset.format import ShardsetError, Store, Violation, merge, validate
from shardset.format.conformance import export, load_cases
from shardset.format.conformance.building import Layout
from shardset.format.conformance.cases import from_case
from shardset.format.conformance.comparing import judge
from shardset.format.conformance.faults import FAULTS

CASES = load_cases()
INVALID = [f"{rule}.{name}" for rule, faults in FAULTS.items() for name in faults]
SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "format/manifest.schema.json").read_bytes()))
# Finding these would slow every opening or every read, and none can take a reader out of bounds.
LEFT_TO_VALIDATE = (
    "file-checksum",
    "file-size.attachment",
    "value-bool",
    "manifest-json.repeated-key",
    "manifest-schema.minus-zero",
    "field-lengths.never-reached",
)
NEEDS_VALUES = ("file-checksum", "sums-match", "value-bool.values", "value-text", "value-json")


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    export(root := tmp_path_factory.mktemp("kit"))
    return root


@pytest.mark.parametrize("layout", get_args(Layout))
@pytest.mark.parametrize("name", CASE_NAMES)
def test_every_reader_gets_the_case_from_a_valid_dataset(kit, name, layout):
    check_valid(kit, name, layout)


def test_every_reader_gets_the_case_from_a_download_cache(kit):
    check_valid(kit, "mixed", "downloaded")


def check_valid(kit, name, layout):
    case, path = CASES[name], kit / f"valid/{name}.{layout}"
    assert judge(case, path) == []
    SCHEMA.validate(json.loads((path / "manifest.json").read_bytes()))
    items = [{f.name: from_case(f, item[f.name]) for f in case.fields if f.name in item} for item in case.items]
    assert_same(list(Store(path)), items)
    found, wanted = read_with_example(path), json.loads((kit / f"cases/{name}.json").read_bytes())
    assert_same(found, {key: wanted[key] for key in ("fields", "items", "parts", "attachments", "metadata")})


@pytest.mark.parametrize("layout", [*get_args(Layout), "downloaded"])
def test_another_writers_layout_can_be_merged(kit, tmp_path, layout):
    merge([kit / f"valid/mixed.{layout}"], tmp_path)
    assert judge(CASES["mixed"], tmp_path) == []


@pytest.mark.parametrize("name", INVALID)
def test_an_invalid_dataset_breaks_its_own_rule_and_no_other(kit, name):
    path, rule = kit / "invalid" / name, name.partition(".")[0]
    assert {violation.rule for violation in validate(path)} == {rule}
    assert {v.rule for v in validate(path, quick=True)} == (set() if name.startswith(NEEDS_VALUES) else {rule})


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("name", [name for name in INVALID if not name.startswith(LEFT_TO_VALIDATE)])
def test_store_refuses_an_invalid_dataset_by_the_same_rule(kit, name, io):
    with pytest.raises(Violation) as caught:
        store = Store(kit / "invalid" / name, io=io)
        list(store), store.attachments
    assert caught.value.rule == name.partition(".")[0]


@pytest.mark.parametrize("name", [name for name in INVALID if name.startswith("manifest-schema")])
def test_the_json_schema_refuses_what_it_can_express(kit, name):
    document = json.loads((kit / "invalid" / name / "manifest.json").read_bytes())
    assert SCHEMA.is_valid(document) == name.endswith(("fraction", "minus-zero"))  # it sees no spelling


@pytest.mark.parametrize("name", [n for n in INVALID if n.startswith(("manifest-format", "manifest-version", "path"))])
def test_the_example_reader_refuses_what_every_reader_must(kit, name):
    with pytest.raises(ValueError, match=r"version 1|safe path|outside"):
        read_with_example(kit / "invalid" / name)


def test_the_index_lists_every_dataset(kit):
    index = json.loads((kit / "index.json").read_bytes())
    for group in ("valid", "invalid"):
        assert {kit / entry["dataset"] for entry in index[group]} == {p for p in kit.glob(f"{group}/*") if p.is_dir()}
    documented = json.loads(re.search(r"```json\n(.*?)```", (ROOT / "docs/conformance.md").read_text("utf-8"), re.S)[1])
    assert documented.keys() == index.keys() and all(e in index[group] for group in index for e in documented[group])
    assert all((kit / entry["case"]).is_file() for entry in index["valid"])
    with pytest.raises(ShardsetError, match="not empty"):
        export(kit)
