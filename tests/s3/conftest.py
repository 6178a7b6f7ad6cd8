"""These tests run against SeaweedFS, which checks signatures and conditions as S3 does."""

import uuid

import pytest

from shardset.format.remote.bucket import Bucket


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    from support.seaweed import seaweedfs  # which needs obstore, unlike the quick tests that are collected with these

    with seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as options:
        yield options


@pytest.fixture
def options(seaweed, monkeypatch):
    """Commands and child processes find the same in the environment."""
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, seaweed["endpoint"])
    for name, value in seaweed.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    return seaweed


@pytest.fixture
def url(options):
    return f"s3://data/{uuid.uuid4().hex}"


@pytest.fixture
def objects(options):
    """All that lies under a URL, read with obstore alone."""

    def read(url):
        with Bucket(url, options).calling("", "read it") as store:
            return {meta["path"]: bytes(store.get(meta["path"]).bytes()) for meta in store.list().collect()}

    return read
