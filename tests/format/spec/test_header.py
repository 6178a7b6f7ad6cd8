"""Random shard headers, against a plain model of SPEC.md: the validator, Store and the safetensors package."""

import json
import math
import random
from collections import Counter

import pytest
import safetensors

from shardset.format import Store, Violation, validate
from shardset.format.conformance import Case
from shardset.format.conformance.building import Blueprint
from shardset.format.conformance.cases import CaseField

LIMIT = 2**53 - 1


class Number(str):
    """A JSON number, as it was spelled."""


def refuse(_):
    raise ValueError


def parse(text):
    def unique(pairs):
        return dict(pairs) if len(dict(pairs)) == len(pairs) else refuse(pairs)

    hooks = {"parse_int": Number, "parse_float": Number, "parse_constant": refuse, "object_pairs_hook": unique}
    value = json.loads(text.decode(), **hooks)
    json.dumps(value, ensure_ascii=False).encode()  # which an unpaired surrogate fails
    return value


def are_counts(value):
    return type(value) is list and all(type(n) is Number and n.isdigit() and int(n) <= LIMIT for n in value)


def is_tensor(value):
    return (
        type(value) is dict
        and type(value.get("dtype")) is str
        and are_counts(value.get("shape"))
        and len(value["shape"]) <= 64
        and math.prod(int(n) for n in value["shape"] if n != "0") <= LIMIT
        and are_counts(value.get("data_offsets"))
        and len(value["data_offsets"]) == 2
    )


def is_within_limits(value, levels=64):
    if type(value) in (list, dict):
        inner = value.values() if type(value) is dict else value
        return levels > 0 and all(is_within_limits(entry, levels - 1) for entry in inner)
    return type(value) is not Number or abs(float(value)) <= 2**1023


def is_metadata(value):
    return value is None or (type(value) is dict and all(type(entry) is str for entry in value.values()))


def broken_rule(content, count):
    """The first rule of section 4 that a U16 shard of `count` elements breaks."""
    start = 8 + int.from_bytes(content[:8], "little")
    try:
        header = parse(content[8:start])
    except ValueError:
        return "shard-header"
    if len(content) < start or start - 8 > 2**20 or type(header) is not dict or not is_within_limits(header):
        return "shard-header"
    if not is_metadata(header.pop("__metadata__", None)) or not all(map(is_tensor, header.values())):
        return "shard-header"
    if len(header) != 1:
        return "shard-tensor"
    [tensor] = header.values()
    if tensor["dtype"] != "U16" or math.prod(map(int, tensor["shape"])) != count:
        return "shard-matches"
    if tensor["data_offsets"] != ["0", str(2 * count)] or len(content) != start + 2 * count:
        return "shard-data"
    return "shard-aligned" if start % 8 else None


ANY = ["null", "true", '"x"', '"\\ud800"', '"\\ud83d\\ude42"', '"\\u0000"', '"\t"', "{}", "[]", '{"a":"b"}', '{"a":1}']
ANY += [
    '{"a":"b","a":"b"}',
    '{"a":null}',
    "NaN",
    "-0",
    "01",
    "1.",
    "1e999",
    "-1e308",
    "8e307",
    "1e-999",
    "0e99999999999",
]
ANY += ["9" * 307, "9" * 400, "9" * 5000, f"1{'0' * 400}e-200", f"0.{'0' * 400}1e500", str(2**1023 + 1), str(2**64)]
ANY += ["[" * depth + "]" * depth for depth in (61, 62, 63, 64, 130)]


def random_shard(rng, count):
    def mostly(usual, *odd):
        return usual if rng.random() < 0.9 else rng.choice(odd)

    def braced(pairs):
        space = mostly("", " ", "\n", "\r\t", "\f", "\xa0")
        return (
            "{" + f",{space}".join(f'"{k}":{space}{v}' for k, v in rng.sample(pairs, len(pairs)) if k is not None) + "}"
        )

    def spelled(number):
        return mostly(str(number), f"{number}.0", f"{number}e0", f"-{number}", f'"{number}"', str(number + 2))

    def tensor():
        axes = [count, *mostly([], [1] * 63, [1] * 64, [2], [LIMIT], [LIMIT + 1], [2**27, 2**26], [2**32] * 2)]
        rng.shuffle(axes)
        shape = f"[{spelled(axes[0])}{''.join(f',{axis}' for axis in axes[1:])}]"
        pairs = [
            (
                mostly("dtype", "DType", "d\\u0074ype", None),
                mostly('"U16"', '"u16"', '"I16"', '"U\\u00316"', '{"U16":null}'),
            ),
            (mostly("shape", "Shape", None), mostly(shape, "[]", "null", str(count))),
            ("data_offsets", mostly(f"[{spelled(0)},{spelled(2 * count)}]", "[0]", f"[0,{2 * count},0]")),
            (rng.choice([None, None, None, "x", "SHAPE", mostly("y", "dtype")]), rng.choice(ANY)),
        ]
        return mostly(braced(pairs), braced(pairs), f'["U16",[{count}],[0,{2 * count}]]', "null")

    metadata = rng.choice([None, None, mostly("__metadata__", "__Metadata__", "__met\\u0061data__")])
    pairs = [(mostly("t", "", "é", None), tensor()), (metadata, rng.choice(["null", '{"a":"b"}', rng.choice(ANY)]))]
    pairs.append((mostly(None, "t", "other"), tensor()))
    text = bytearray((mostly("", " ", "\n", "\ufeff") + braced(pairs) + mostly("", "\n", "\0", "{}")).encode())
    if rng.random() < 0.1:
        text[rng.randrange(len(text))] = rng.randrange(256)
    text += b" " * (-len(text) % 8 + mostly(0, 8, 3))
    return (len(text) + mostly(0, 0, 0, 8, 2**40)).to_bytes(8, "little") + text + b"\7\0" * (count + mostly(0, 0, 1))


def rule_from_store(path, io):
    try:
        assert set(Store(path, io=io).rows("x").tolist()) == {7}
    except Violation as violation:
        return violation.rule
    return None


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 11))])
def test_the_spec_the_validator_the_readers_and_safetensors_agree(tmp_path, seed):
    rng, verdicts = random.Random(seed), Counter()
    for trial in range(1000):
        count = rng.choice([0, 1, 3])
        content = bytes(random_shard(rng, count))
        items = [{"x": {"shape": [count], "elements": ["7"] * count}}]
        dataset = Blueprint(Case(name="", about="", fields=[CaseField("x", "array", "U16", (None,))], items=items))
        dataset.fields["x"]["values"] = [{"dtype": "U16", "count": count, **dataset.add("shards", content)}]
        dataset.save(path := tmp_path / str(trial))
        rule = broken_rule(content, count)
        assert [violation.rule for violation in validate(path)] == ([rule] if rule else []), content
        if count:  # a reader never opens an empty shard
            assert rule_from_store(path, rng.choice(["mmap", "pread"])) == rule, content
        if rule is None:
            [(_, tensor)] = safetensors.deserialize(content)
            assert tensor["data"] == b"\7\0" * count
        verdicts[rule] += 1
    assert len(verdicts) == 6 and verdicts[None] > 100
