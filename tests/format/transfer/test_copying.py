"""What arrives, what is skipped, and what is refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.bucket_server import SCHEMES
from support.copies import entries, listed, make, renumber
from support.datasets import assert_same, files_of, write

from shardset.format import (
    ShardsetError,
    Store,
    UsageError,
    Violation,
    Writer,
    clean,
    edit,
    merge,
    resplit,
    upgrade,
    validate,
)

FROZEN = Path(__file__).parents[2] / "frozen/v1"


def first_shard(path):
    return path / Store(path).manifest.fields[0].values[0].path


@pytest.mark.parametrize("from_bucket", [False, True])
def test_exactly_the_listed_files_arrive(copy, server, source, dest, from_bucket, small_chunks):
    (source / "shards/stray.safetensors").write_text("not listed")
    before, seen = files_of(source), []
    copied = copy(server.url("bucket/source") if from_bucket else source, dest.name, progress=lambda *n: seen.append(n))
    assert files_of(dest.folder) == listed(source) and files_of(source) == before
    sizes = [len(content) for name, content in listed(source).items() if name != "manifest.json"]
    assert copied == (len(sizes), sum(sizes), 0, 0, 0, 0, {})
    assert seen == sorted(seen) and (seen[0], seen[-1]) == ((0, sum(sizes)), (sum(sizes), sum(sizes)))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_is_a_source(copy, server, source, scheme, small_chunks):
    copy(server.url("bucket/source", scheme), server.url("bucket/dest"), source_options=server.options(scheme))
    assert files_of(server.root / "bucket/dest") == listed(source)


def test_a_release_and_an_empty_dataset_keep_their_bytes(copy, dest, tmp_path):
    for number, source in enumerate([FROZEN, write(tmp_path / "empty", []).path]):
        copy(source, f"{dest.name}/{number}")
        assert files_of(dest.folder / str(number)) == listed(source)


def test_the_manifest_goes_last_and_a_second_copy_writes_nothing(copy, server, source):
    first = copy(source, server.url("bucket/dest"))
    assert server.requests[-1][:2] == ("PUT", "bucket/dest/manifest.json")
    server.requests.clear()
    assert copy(source, server.url("bucket/dest"))[:4] == (0, 0, first.sent, first.sent_bytes)
    assert {request.method for request in server.requests} == {"GET", "HEAD"}


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_file_of_the_same_size_and_other_content_is_sent_again(copy, source, dest, is_committed):
    copy(source, dest.name)
    shard = first_shard(dest.folder)
    shard.write_bytes(shard.read_bytes()[::-1])
    if not is_committed:
        (dest.folder / "manifest.json").unlink()
    assert copy(source, dest.name).sent == 1
    assert files_of(dest.folder) == listed(source)


@pytest.mark.parametrize("how", ["append", "merge"])
def test_after_growth_only_new_files_are_sent_and_readers_carry_on(copy, source, dest, tmp_path, how):
    copy(source, dest.name)
    before, reader, items = listed(source), Store(dest.folder), list(Store(source))
    if how == "append":
        make(source, seed=1, append=True)
    else:
        merge([source, make(tmp_path / "more", seed=1)], source, overwrite=True)
    new = [content for name, content in listed(source).items() if name not in before]
    assert copy(source, dest.name)[:2] == (len(new), sum(map(len, new)))
    assert listed(dest.folder) == listed(source)
    assert_same(list(reader), items)


def _recut(path):
    lengths = np.array([len(item["x"]) for item in Store(path)])
    resplit(path, path, lengths={"x": [lengths[::-1]]}, overwrite=True)


def _other_attachment(path):
    merge([path], path, overwrite=True, attachments={"notes.txt": b"other"})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda path: make(path, seed=1, overwrite=True), "field 'x' has other values"),
        (lambda path: make(make(path, seed=1, overwrite=True), append=True), "field 'x' has other values"),
        (lambda path: make(path, count=20, overwrite=True), "it has 40 items"),
        (lambda path: edit(path, rename={"x": "y"}), "lacks its field 'x'"),
        (_recut, "field 'x' has other values"),
        (lambda path: edit(path, metadata={"licence": None}), "lacks its metadata 'licence'"),
        (_other_attachment, "lacks its attachment 'notes.txt'"),
    ],
)
def test_other_data_is_replaced_only_on_request(copy, source, dest, change, reason):
    edit(source, fields=["x"], metadata={"licence": "ours"})
    copy(source, dest.name)
    before, reader, items = files_of(dest.folder), Store(dest.folder), list(Store(source))
    change(source)
    with pytest.raises(ShardsetError, match=f"{reason}.*--overwrite"):
        copy(source, dest.name)
    assert files_of(dest.folder) == before
    assert copy(source, dest.name, overwrite=True).outdated == len(before.keys() - listed(source).keys())
    assert listed(dest.folder) == listed(source)
    assert_same(list(reader), items)


def test_numbered_files_never_take_the_place_of_other_content(copy, source, dest, tmp_path):
    other = renumber(make(tmp_path / "other", seed=1))
    assert not copy(renumber(source), dest.name).renamed and files_of(dest.folder) == listed(source)
    reader = Store(dest.folder)
    copied = copy(other, dest.name, overwrite=True)
    assert copied.renamed.keys() == {name for name, _ in listed(other).items() - listed(source).items()} - {
        "manifest.json"
    }
    assert_same(list(reader), list(Store(source)))
    assert_same(list(Store(dest.folder)), list(Store(other)))
    document = json.loads((dest.folder / "manifest.json").read_bytes())
    assert document["x-writer"] == "other" and all(entry["x-note"] == 1 for entry in entries(document))
    clean(dest.folder)
    assert validate(dest.folder) == [] and copy(other, dest.name).sent == 0


def test_clean_deletes_what_a_copy_has_outdated(copy, source, tmp_path):
    copy(renumber(source), tmp_path / "dest")
    copy(make(tmp_path / "other", seed=1), tmp_path / "dest", overwrite=True)
    clean(tmp_path / "dest")
    assert files_of(tmp_path / "dest") == listed(tmp_path / "other")


@pytest.mark.parametrize("path", ["../out", "shards/../../out", "manifest.json", "shards/.x", "shards/a?b", "twice"])
def test_a_manifest_cant_choose_where_a_copy_writes(copy, server, source, dest, path):
    document = json.loads((source / "manifest.json").read_bytes())
    document["attachments"][0]["path"] = next(entries(document))["path"] if path == "twice" else path
    (source / "manifest.json").write_text(json.dumps(document))
    with pytest.raises(Violation, match="two contents" if path == "twice" else "path-safe"):
        copy(server.url("bucket/source"), dest.name)
    assert {request.path for request in server.requests} == {"bucket/source/manifest.json"} and not dest.folder.exists()


def test_a_link_in_the_destination_is_not_followed(copy, source, tmp_path):
    for name in ("dest", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "dest/shards").symlink_to(tmp_path / "outside")
    with pytest.raises(Violation, match="path-inside"):
        copy(source, tmp_path / "dest")
    assert files_of(tmp_path / "outside") == {}


def test_a_manifest_of_something_else_is_never_replaced(copy, source, dest):
    dest.folder.mkdir()
    (dest.folder / "manifest.json").write_text('{"name": "an app"}')
    with pytest.raises(ShardsetError, match="not a shardset manifest"):
        copy(source, dest.name, overwrite=True)
    assert files_of(dest.folder) == {"manifest.json": b'{"name": "an app"}'}


def test_places_that_make_no_sense_are_refused(copy, server, source, dest):
    shutil.copytree(source, dest.folder)
    for inner in (dest.name, f"{dest.name}/", f"{dest.name}/shards"):
        with pytest.raises(UsageError, match="is the source"):
            copy(dest.name, inner)
    for scheme in ("http", "hf"):
        with pytest.raises(UsageError, match="can only be read"):
            copy(source, server.url("bucket/new", scheme), storage_options=server.options(scheme))
    with pytest.raises(Violation, match="manifest-present"):
        copy(f"{dest.name}/nothing", server.root / "new")
    assert files_of(dest.folder) == files_of(source) and not (server.root / "new").exists()


def test_gcs_is_not_written_without_a_signature(copy, server, source):
    with pytest.raises(UsageError, match="skip_signature"):
        copy(source, server.url("bucket/new", "gs"), storage_options=server.options("gs", skip_signature=True))
    assert server.requests == []


def test_a_folder_that_a_job_is_writing_is_refused(copy, source, tmp_path):
    with Writer(tmp_path / "dest"), pytest.raises(ShardsetError, match="another job"):
        copy(source, tmp_path / "dest")


def test_a_longer_item_is_no_growth(copy, dest, tmp_path):
    copy(write(tmp_path / "empty", [{"x": np.zeros(0)}]).path, dest.name)
    with pytest.raises(ShardsetError, match="field 'x' has other values"):
        copy(write(tmp_path / "full", [{"x": np.ones(3)}]).path, dest.name)


def test_data_without_page_sums_goes_up_with_a_warning_whose_advice_works(copy, server, tmp_path, caplog):
    source, url = shutil.copytree(FROZEN, tmp_path / "old"), server.url("bucket/dest")
    first = copy(source, url)
    upgrade(source)
    assert copy(source, url).skipped == first.sent
    [message] = caplog.messages
    assert "will not be checked" in message and "shardset upgrade" in message
