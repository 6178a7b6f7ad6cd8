import numpy as np
import pytest
from support.conversions import assert_items, converted, refused
from support.legacy_files import npy_len

from shardset.converters import convert

FRAMES = np.arange(48, dtype=np.float32).reshape(12, 4)
UTTERANCES = [FRAMES[:5], FRAMES[5:5], FRAMES[5:]]
ITEMS = [{"features": frames} for frames in UTTERANCES]


@pytest.mark.parametrize("task_size", [None, 100])
def test_ranks_in_numeric_order(old, new, task_size):
    for rank in range(11):
        npy_len(old, [frames + rank for frames in UTTERANCES], rank, 11)
    store = converted(old, new, task_size=task_size, workers=1)
    assert_items(store, [{"features": frames + rank} for rank in range(11) for frames in UTTERANCES])
    assert [(part.start, part.stop) for part in store.parts] == [(3 * rank, 3 * rank + 3) for rank in range(11)]


def test_splits_in_one_folder_and_in_several(old, new):
    npy_len(old / "a", UTTERANCES, split="train_clean")
    npy_len(old / "a", UTTERANCES[:1], split="valid")
    npy_len(old / "b", UTTERANCES[:2])
    found = {each.path.name: each.items for each in convert(old, new).datasets}
    assert found == {"a-train_clean": 3, "a-valid": 1, "b": 2}


@pytest.mark.parametrize("text", ["5\r\n0\r\n7\r\n", "\ufeff5\n0\n7", "\n5  \n\n 0\t\n7\n\n\n", "5\r0\r007\r"])
@pytest.mark.parametrize("suffix", [".len", ".lengths"])
def test_lengths_as_people_save_them(old, new, text, suffix):
    np.save(old / "feats.npy", FRAMES)
    (old / f"feats{suffix}").write_bytes(text.encode())
    assert_items(converted(old, new), ITEMS)


@pytest.mark.parametrize("line", ["-7", "7.0", "3 4", "1_0", "seven", "9" * 5000])
def test_a_bad_length_is_named_by_line(old, new, line):
    npy_len(old, UTTERANCES).with_suffix(".len").write_text(f"5\n\n{line}\n")
    refused(old, new, f"0_1.len: line 3 is '{line[:40]}'")


def test_lengths_longer_than_a_block_are_shared_among_tasks(old, new):
    lengths = np.random.default_rng(0).integers(0, 3, 700_000)
    np.save(old / "a.npy", np.arange(lengths.sum()))
    (old / "a.len").write_text("\n".join(map(str, lengths.tolist())))
    store = converted(old, new, task_size=2_000_000, workers=1)
    assert np.array_equal(store.lengths("features"), lengths)
    assert np.array_equal(store.rows("features"), np.arange(lengths.sum()))


@pytest.mark.parametrize("version", [(1, 0), (2, 0)])
@pytest.mark.parametrize("array", [FRAMES, np.asfortranarray(FRAMES), FRAMES.astype(">f4")])
def test_npy_variants(old, new, version, array):
    with npy_len(old, UTTERANCES).open("wb") as file:
        np.lib.format.write_array(file, array, version)
    assert_items(converted(old, new), ITEMS)


@pytest.mark.parametrize(("change", "rows"), [(lambda data: data[:-32], 10), (lambda data: data + bytes(48), 15)])
def test_a_stale_header_gives_both_row_counts(old, new, change, rows):
    path = npy_len(old, UTTERANCES)
    path.write_bytes(change(path.read_bytes()))
    refused(old, new, f"0_1.npy: its header says 12 rows, but the file holds {rows}")
    assert not new.exists()


def test_short_lengths_give_both_counts(old, new):
    npy_len(old, UTTERANCES).with_suffix(".len").write_text("5\n")
    refused(old, new, "0_1.len: lengths add up to 5 frames, but 0_1.npy has 12")


@pytest.mark.parametrize(
    ("names", "message"), [([(0, 3), (2, 3)], "rank 1 of 3 is missing"), ([(0, 1), (0, 2), (1, 2)], "earlier run")]
)
def test_ranks_must_be_complete_unless_listed(old, new, names, message):
    paths = [npy_len(old, UTTERANCES, *name) for name in names]
    refused(old, new, message)
    assert_items(converted(paths, new), ITEMS * len(names))


@pytest.mark.parametrize("suffix", [".npy", ".len"])
def test_half_a_pair_is_an_error(old, new, suffix):
    npy_len(old, UTTERANCES, 0, 2)
    npy_len(old, UTTERANCES, 1, 2).with_suffix(suffix).unlink()
    refused(old, new, f"there is no 1_2{suffix} beside it")


AUDIO = "/corpus\na.flac\t1600\nb c.flac\t0\nd.flac\t2240\ne.flac\t1600\n"


def write_fairseq(old, labels):
    npy_len(old, UTTERANCES, 0, 2, "train")
    npy_len(old, UTTERANCES[:1], 1, 2, "train")
    for name, text in {"train.tsv": AUDIO, **labels}.items():
        (old / name).write_bytes(text.encode())


@pytest.mark.parametrize("task_size", [None, 100])
@pytest.mark.parametrize(
    "labels",
    [
        {"train.km": "1 2\n\n3\n4\n"},
        {"train.km": "\ufeff1 2 \r\n\r\n3\r\n4\r\n\r\n", "train.tsv": AUDIO.replace("\n", "\r\n") + "\r\n"},
        {"train_0_2.km": "1 2\n\n3\n", "train_1_2.km": "4"},
    ],
)
def test_fairseqs_lists_become_fields(old, new, labels, task_size):
    write_fairseq(old, labels)
    store = converted(old, new, task_size=task_size, workers=1)
    rows = zip(
        [*UTTERANCES, UTTERANCES[0]], ["a", "b c", "d", "e"], [1600, 0, 2240, 1600], [[1, 2], [], [3], [4]], strict=True
    )
    assert_items(store, [{"features": x, "path": f"{a}.flac", "samples": n, "km": np.int64(k)} for x, a, n, k in rows])
    assert store.parts[1].metadata == {"root": "/corpus"}


@pytest.mark.parametrize(
    ("text", "message"),
    [("1\n2\n", "it has 2 utterances, but the features beside it have 4"), ("1\n2\nx\n4", "line 3")],
)
def test_labels_that_do_not_fit_are_refused_unless_ignored(old, new, text, message):
    write_fairseq(old, {"train.km": text})
    refused(old, new, f"train.km: {message}")
    assert list(converted(old, new, ignore="*.km").fields) == ["features", "path", "samples"]
