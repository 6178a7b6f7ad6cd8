"""What release 0.1.0 (commit 9845fef) stored, by running pin.py, works in every later one. Never regenerate it."""

import hashlib

import pytest
from frozen.pinned_runs import DATA, KINDS, READERS, ROOT, SPLITS, pinned, samples_of

from shardset.converters import convert, verify
from shardset.format import Store, validate
from shardset.format.conformance.cases import to_case
from shardset.readers import Loader, Sampler

CONTENTS, MEMBERS, STATES = map(pinned, ("contents", "splits", "states"))


def test_the_pinned_files_are_unchanged():
    files = sorted((path.relative_to(ROOT).as_posix(), path.read_bytes()) for path in ROOT.rglob("*") if path.is_file())
    assert (
        hashlib.sha256(repr(files).encode()).hexdigest()
        == "c271880609fa3327e14c1c2dd644dcbb3119fe157e48479e7730b3ebf11e5bd6"
    )


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("name", CONTENTS)
def test_a_dataset_opens_whole(name, io):
    store, wanted = Store(DATA / name, io=io), CONTENTS[name]
    assert validate(store.path) == []
    assert [{key: to_case(value) for key, value in item.items()} for item in store] == wanted["items"]
    assert {key: field.describe() for key, field in store.fields.items()} == wanted["types"]
    assert [[part.name, part.start, part.stop, part.metadata] for part in store.parts] == wanted["parts"]
    assert {key: path.read_bytes().hex() for key, path in store.attachments.items()} == wanted["attachments"]
    assert store.metadata == wanted["metadata"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_conversion_still_verifies(kind):
    report = verify(DATA / kind, workers=1)
    assert (report.kind, report.datasets[0].items) == (kind, len(CONTENTS[kind]["items"]))


@pytest.mark.parametrize("kind", KINDS)
def test_converting_again_gives_the_same_shards_and_index(kind, tmp_path):
    convert(ROOT / "sources" / kind, tmp_path, workers=1)
    assert Store(tmp_path).manifest.fields == Store(DATA / kind).manifest.fields


@pytest.mark.parametrize("name", MEMBERS)
def test_a_split_has_the_same_members(name):
    assert [side[:]["index"].tolist() for side in SPLITS[name](DATA)] == MEMBERS[name]


def resumed(run, world):
    """Each rank's batches, to the end of the epoch."""
    make, key = READERS[run["reader"]]
    for rank in range(world):
        loader = Loader(make(DATA), seed=5, rank=rank, world_size=world, **run["options"])
        loader.load_state_dict(run["state"])
        yield list(samples_of(loader, key))


def in_any_order(ranks):
    return sorted(sample for batches in ranks for batch in batches for sample in batch)


@pytest.mark.parametrize("name", STATES)
def test_a_state_resumes_with_the_batches_that_were_to_come(name):
    assert list(resumed(STATES[name], 2)) == STATES[name]["rest"]


@pytest.mark.parametrize("name", [name for name in STATES if "drop-last" not in name])
def test_on_other_ranks_it_skips_and_repeats_nothing(name):
    assert in_any_order(resumed(STATES[name], 3)) == in_any_order(STATES[name]["rest"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::torchdata")
def test_a_stateful_dataloader_resumes():
    from torchdata.stateful_dataloader import StatefulDataLoader

    run, reader = pinned("stateful-dataloader"), READERS["items"][0](DATA)
    loader = StatefulDataLoader(reader, sampler=Sampler(reader, 4, seed=5), batch_size=None)
    loader.load_state_dict(run["state"])
    assert [batch["n"].tolist() for batch in loader] == run["rest"]
