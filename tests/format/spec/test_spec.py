"""SPEC.md against the code, the kit and itself."""

import json
import math
import re
import zlib

import msgspec
import numpy as np
import pytest
from support.datasets import assert_same
from support.spec import ROOT, RULE, RULES, SPEC, section, table

from shardset.format import Store
from shardset.format.conformance import Case, load_cases
from shardset.format.conformance.comparing import judge
from shardset.format.conformance.faults import FAULTS
from shardset.format.dtypes import DTYPES, can_store
from shardset.format.spec import manifest


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def test_every_must_has_an_id_of_its_own():
    assert "MUST" not in RULE.sub("", SPEC)
    assert all("MUST" in match[0] for match in RULE.finditer(SPEC))
    assert len(set(RULES)) == len(RULES)


def test_every_must_that_files_can_show_has_an_invalid_case():
    behaviour = RULE.findall(section("Writing") + section("Reading"))
    assert {rule for rule, faults in FAULTS.items() if faults} == set(RULES) - set(behaviour)


def test_the_code_names_no_rule_that_the_spec_lacks():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("format/**/*.py"))
    named = set(re.findall(r'(?:Violation\(\s*|yield \(?\s*|\(\()"([a-z]+-[a-z-]+)"', source))
    assert {"manifest-json", "part-range", "value-bool"} <= named <= set(RULES)


def test_the_published_schema_is_current():
    published = (ROOT / "format/manifest.schema.json").read_text()
    assert json.loads(published) == json.loads(manifest.json_schema()), "write manifest.json_schema() to the file"


@pytest.mark.parametrize(
    "heading", ["Manifest", "Field", "Shard", "Part", "Attachment", "Sums entry", "Milestone", "Converted"]
)
def test_the_tables_of_keys_match_the_code(heading):
    fields = msgspec.structs.fields(
        getattr(manifest, {"Field": "FieldEntry", "Sums entry": "PageSums"}.get(heading, heading))
    )
    defaults = {f.name: f.default_factory() if callable(f.default_factory) else f.default for f in fields}
    wanted = {f.name: [] if f.required else [json.dumps(defaults[f.name])] for f in fields}
    assert {quoted(key)[0]: quoted(default) for key, _, default, _ in table(heading)} == wanted


def test_the_table_of_rows_matches_the_code():
    for cells in table("Field's shape"):
        shape, value, row, row_size, length = (json.loads(cell.strip("`")) for cell in cells)
        assert list(manifest.row_shape(shape)) == row
        assert (math.prod(row), math.prod(value[: len(value) - len(row)])) == (row_size, length)


def test_the_dtypes_and_the_ladder_match_the_code():
    widths = {}
    for codes, width, _ in table("Dtype"):
        widths |= zip(quoted(codes), [int(n) for n in width.split(",")] * 5, strict=False)
    assert widths == {code: dtype.itemsize for code, dtype in DTYPES.items()}
    ladder = {(stored, quoted(column)[0]) for column, others in table("A column of") for stored in quoted(others)}
    assert ladder == {(a, b) for a in DTYPES for b in DTYPES if a != b and can_store(DTYPES[a], DTYPES[b])}


def test_the_optional_features_are_those_of_the_cases():
    listed = quoted(section("Proving a writer").partition("--unsupported float8,complex`")[2].partition(".")[0])
    assert listed == sorted({feature for case in load_cases().values() for feature in case.features})


def test_the_example_is_valid_and_means_what_it_says(tmp_path):
    for path, block in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)```", section("Example"), re.MULTILINE | re.DOTALL):
        content = block.encode()
        if path != "manifest.json":
            digits, notes = zip(*(line.split(" | ") for line in block.splitlines()), strict=True)
            content = bytes.fromhex("".join(digits))
            header = "".join(notes[1:-1]).replace("·", " ").encode()
            assert (notes[0], content[8 : 8 + len(header)]) == (f"N = {len(header)}", header)
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(content)
    assert f"{zlib.crc32((tmp_path / 'shards/0.safetensors').read_bytes()):#010x}" in SPEC
    case = re.search(r"```json\n(.*?)```", section("Proving a writer"), re.DOTALL)[1]
    assert judge(msgspec.json.decode(case, type=Case), tmp_path) == []
    assert_same(list(Store(tmp_path)), [{"tokens": np.array([7, 9, 300])}, {}, {"tokens": np.array([-1, 2])}])
