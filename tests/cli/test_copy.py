from support.bucket_server import SECRET
from support.copies import listed, make
from support.datasets import files_of


def test_up_and_down_and_over(shardset, server, tmp_path):
    source, url, count = make(tmp_path / "source"), "s3://bucket/data", len(listed(tmp_path / "source")) - 1
    status, output = shardset("copy", source, url)
    assert status == 0 and output.startswith(f"s3://bucket/data: copied {count} files")
    assert f"There already: {count} files" in shardset("copy", source, url)[1]
    assert shardset("copy", url, tmp_path / "back")[0] == 0 and files_of(tmp_path / "back") == listed(source)
    status, output = shardset("copy", make(tmp_path / "other", seed=1), url)
    assert status == 1 and output.startswith("error: s3://bucket/data: holds another dataset")
    status, output = shardset("copy", tmp_path / "other", url, "--overwrite")
    assert status == 0 and "kept for open readers" in output


def test_no_secret_of_a_url_is_printed_or_stored(shardset, server, tmp_path):
    make(tmp_path / "bucket/data")
    url = server.url("bucket/data", "http").replace("://", f"://me:{SECRET}@") + f"?token={SECRET}"
    runs = [shardset("copy", url, dest) for dest in (tmp_path / "back", make(tmp_path / "other", seed=1), url)]
    server.fault = lambda request: 403 if "shards" in request.path else None
    runs.append(shardset("copy", url, tmp_path / "denied"))
    assert [status for status, _ in runs] == [0, 1, 2, 1]
    assert SECRET not in str(runs) + str(files_of(tmp_path / "back")) + str(files_of(tmp_path / "denied"))
