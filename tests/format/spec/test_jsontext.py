"""No depth and no number makes a JSON text invalid, and neither hides a fault in one."""

import json
import random

import pytest

from shardset.format import ShardsetError, Store, Violation, validate
from shardset.format.conformance import Case
from shardset.format.conformance.building import Blueprint
from shardset.format.conformance.cases import CaseField
from shardset.format.conformance.comparing import judge
from shardset.format.spec.jsontext import is_json

CASE = Case(name="", about="", fields=[CaseField("x", "json", "U8", (None,))], items=[{"x": 1}], metadata={"k": 1})
PLACES = {"value": "value-json", "metadata": "manifest-json"}
PIECES = [*'[]{},:"\\ -.e0', '"a"', '"a":', '"[\\"{"', "1", "-0", "1e999", "true", "[]", '{"a":1}', ",1", "[[", "]]"]


def nested(text, depth):
    return '[{"a":' * (depth // 2) + text + "}]" * (depth // 2)


def holding(text, place, path):
    dataset = Blueprint(CASE)
    if place == "metadata":
        dataset.files["manifest.json"] = json.dumps(dataset.manifest).replace('"k": 1', f'"k": {text}').encode()
    else:
        as_bytes = [CaseField("x", "bytes", "U8", (None,))]
        dataset = Blueprint(
            Case(name="", about="", fields=as_bytes, items=[{"x": text.encode().hex()}], metadata={"k": 1})
        )
        dataset.fields["x"]["kind"] = "json"
    dataset.save(path)
    return path


def read(path, place):
    return Store(path).metadata["k"] if place == "metadata" else Store(path)[0]["x"]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "text", [nested("1", 64), nested("1", 200), "9" * 400, "1.7976931348623157e308", "[-0]"], ids=len
)
def test_what_a_writer_could_always_store_is_valid_and_is_read(tmp_path, text, place):
    assert validate(holding(text, place, tmp_path)) == []
    assert read(tmp_path, place) == json.loads(text)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("text", [nested("1", 30_000), "1e999", "-" + "9" * 5000], ids=len)
def test_json_past_the_readers_limits_is_valid_and_is_refused_by_no_rule(tmp_path, text, place):
    assert validate(holding(text, place, tmp_path)) == []
    with pytest.raises(ShardsetError, match="too deep for this reader") as caught:
        read(tmp_path, place)
    assert not isinstance(caught.value, Violation)
    assert [problem.reason for problem in judge(CASE, tmp_path)] == [f"wrong-{place}"]


@pytest.mark.parametrize(("place", "rule"), PLACES.items())
@pytest.mark.parametrize("fault", ['{"a":1,"a":1}', '"\\ud800"', "NaN", "[1,]", "[}", "01e999", "[", '"'])
def test_a_fault_beyond_a_limit_is_still_found(tmp_path, fault, place, rule):
    holding(f"[1e999,{nested(fault, 130)}]", place, tmp_path)
    assert [violation.rule for violation in validate(tmp_path)] == [rule]
    with pytest.raises(Violation, match=rule):
        read(tmp_path, place)


def test_cutting_a_text_into_levels_agrees_with_parsing_it_whole():
    rng, verdicts = random.Random(0), []
    for _ in range(1500):
        depth = rng.choice([0, 61, 62, 63, 64, 127])
        text = "[1e999," + "[" * depth + "".join(rng.choices(PIECES, k=rng.randint(1, 4))) + "]" * depth + "]"
        try:
            verdicts.append(json.loads(text) is not None)
        except ValueError:
            verdicts.append(False)
        assert is_json(text.encode()) == verdicts[-1], text
    assert 100 < sum(verdicts) < 1400
