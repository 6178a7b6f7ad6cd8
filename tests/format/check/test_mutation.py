"""Random damage gives a violation or a clean read, never another exception, and the validator and Store agree."""

import hashlib
import json
import random
from collections import Counter

import pytest
from support.datasets import assert_same
from support.spec import RULES, read_with_example

from shardset.format import ShardsetError, Store, validate
from shardset.format.conformance import load_cases
from shardset.format.conformance.building import Blueprint
from shardset.format.conformance.cases import to_case

CASES = load_cases()
BASES = ["mixed", "mixed", "absent-shapes", "absent-fixed", "empty-rows", "varying-middle-axis", "absent-everywhere"]
NUMBERS = [0, 1, 2, 3, 4, 8, -1, 255, 2**31, 2**32, 2**52, 2**53 - 1, 2**53, 2**63, 2**64, 1.5, True]
OTHERS = [None, "", "text", "json", "U8", "I8", "I64", "BOOL", "\0", [], {}, [None], [0], [None, 0], [None, None], [[]]]


def damaged(rng, content, start, stop):
    at = rng.randrange(start, stop)
    byte = rng.choice(
        [rng.randrange(256), content[at] ^ 1 << rng.randrange(8), *rng.sample(b"0123\0\1\x7f\x80\xff", 2)]
    )
    return content[:at] + bytes([byte]) + content[at + 1 :]


def slots(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from slots(node[key])


def manifest_byte(rng, dataset):
    text = json.dumps(dataset.manifest, separators=(",", ":")).encode()
    dataset.files["manifest.json"] = damaged(rng, text, 0, len(text))


def manifest_value(rng, dataset):
    dataset.manifest = json.loads(json.dumps(dataset.manifest))
    everything = list(slots(dataset.manifest))
    node, key = rng.choice(everything)
    alike = [other[name] for other, name in everything if name == key]
    node[key] = json.loads(json.dumps(rng.choice(rng.choice([NUMBERS, OTHERS, alike]))))


def file_byte(rng, dataset, in_header):
    """The checksum is kept right, as a faulty writer's would be, so that it can't stand in for the other rules."""
    entries = [node for node, key in slots(dataset.manifest) if key == "count"]
    entry = rng.choice([e for e in entries if in_header or (e["path"].startswith("index") and e["count"])])
    content = dataset.files[entry["path"]]
    data = 8 + int.from_bytes(content[:8], "little")
    span = (0, len(content[:data].rstrip())) if in_header else (data, len(content))
    dataset.files[entry["path"]] = content = damaged(rng, content, *span)
    for other in entries:
        if other["path"] == entry["path"]:
            other["sha256"] = hashlib.sha256(content).hexdigest()


DAMAGE = {
    "manifest-byte": manifest_byte,
    "manifest-value": manifest_value,
    "header-byte": lambda rng, dataset: file_byte(rng, dataset, True),
    "index-byte": lambda rng, dataset: file_byte(rng, dataset, False),
}


def read_all(path, io):
    store = Store(path, io=io)
    items = [{name: to_case(value) for name, value in store[n].items()} for n in range(min(len(store), 9))]
    for name in store.fields:
        store.lengths(name, 0, 9), store.rows(name)
    return items, store.attachments


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 11))])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_reported_or_harmless(tmp_path, damage, seed):
    rng, outcomes = random.Random(seed), Counter()
    for trial in range(200):
        dataset, path = (
            Blueprint(CASES[rng.choice(BASES)], rng.choice(["plain", "cut", "loose"])),
            tmp_path / str(trial),
        )
        DAMAGE[damage](rng, dataset)
        dataset.save(path)
        broken = {violation.rule for violation in validate(path)}
        assert broken <= set(RULES)
        try:
            items, _ = read_all(path, rng.choice(["mmap", "pread"]))
        except ShardsetError:
            assert broken, path
        else:
            if not broken and len(items) < 9:
                assert_same(items, read_with_example(path)["items"])
        outcomes.update(broken or ["valid"])
    assert "valid" in outcomes and len(outcomes) > 2
