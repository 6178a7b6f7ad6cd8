"""The client: each scheme, retries, secrets and forks."""

import itertools
import pickle
import traceback

import pytest
from support.bucket_server import KEY_ID, SCHEMES, SECRET, BucketServer

from shardset.format import ShardsetError, UsageError
from shardset.format.remote.bucket import Bucket
from shardset.format.remote.failures import NoRanges, NoSuchObject, RemoteError
from shardset.format.remote.services import store_settings
from shardset.format.urls import as_path

DATA = bytes(range(256)) * 40


@pytest.fixture
def bucket(server):
    (server.root / "bucket/a b").mkdir()
    (server.root / "bucket/a b/file").write_bytes(DATA)
    return lambda scheme="s3", **more: Bucket(server.url("bucket/a b", scheme), server.options(scheme, **more))


def shown(call):
    with pytest.raises(ShardsetError) as caught:
        call()
    return "".join(traceback.format_exception(caught.value.with_traceback(None))) + repr(caught.value)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_reads_files_and_ranges(bucket, scheme):
    files = pickle.loads(pickle.dumps(bucket(scheme)))
    assert files.read("file").data == DATA
    assert files.read("file", 10, 300)[:2] == (DATA[10:300], len(DATA))
    with pytest.raises(NoSuchObject, match=r"://.*a b/other: "):
        files.read("other")


@pytest.mark.parametrize("tags", [True, False])
def test_passing_faults_are_retried(server, bucket, tags):
    faults = iter([503, 429, "stall", "cut"])
    server.fault, server.tags = lambda request: next(faults, None), tags
    assert bucket("http", timeout=0.11).read("file", 5, 9000).data == DATA[5:9000]
    assert len(server.requests) == 5


@pytest.mark.parametrize(("fault", "words"), [(503, "503"), (403, "denied"), ("stall", "TimedOut"), ("cut", "body")])
def test_a_lasting_fault_is_an_error(server, bucket, fault, words):
    server.fault = lambda request: fault
    with pytest.raises(RemoteError, match=f"s3://bucket/a b/file: can't read it: .*{words}"):
        bucket(retries=1, timeout=0.11).read("file")


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_a_server_that_ignores_ranges_is_not_believed(server, bucket, scheme):
    server.fault = lambda request: "whole"
    with pytest.raises(NoRanges):
        bucket(scheme).read("file", 10, 20)


@pytest.mark.parametrize(("scheme", "fault"), list(itertools.product(SCHEMES, [400, 403, 404, "cut"])))
def test_errors_hold_no_secret(server, bucket, scheme, fault):
    server.fault, files = lambda request: fault, bucket(scheme, retries=0, headers={"X-Pass": SECRET})
    text = shown(lambda: files.read("file")) + repr(files)
    assert "a b/file" in text and SECRET not in text and KEY_ID not in text


def test_a_urls_password_and_query_are_sent_but_never_shown(server, bucket):
    files = Bucket(
        server.url("bucket/a b?sig=hush", "http").replace("//", "//me:hu/sh@"), {"retries": 0, "timeout": 0.1}
    )
    assert files.read("file").data == DATA
    assert server.requests[0].query == {"sig": "hush"}
    assert server.requests[0].headers["authorization"] == "Basic bWU6aHUvc2g="
    for fault in (500, "stall"):
        server.fault = lambda request, fault=fault: fault
        assert "hu" not in shown(lambda: files.read("file")) + repr(files)


@pytest.mark.parametrize(
    "url", ["s3://id:hush/x@b/d", "az://b/d?sig=hush", "ftp://me:hush@b/d", "hf://hush@models/a/b"]
)
def test_a_url_that_is_refused_is_shown_without_secrets(url):
    assert "hush" not in shown(lambda: store_settings(url, {}))


@pytest.mark.parametrize("options", [{"regoin": "x"}, {"timeout": "soon"}, {"retries": -1}, {"headers": "x"}])
@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_bad_options_are_named(bucket, scheme, options):
    with pytest.raises(UsageError, match=min(options)):
        bucket(scheme, **options).read("file")


def test_an_option_that_is_none_is_not_given(bucket):
    assert bucket(session_token=None).read("file").data == DATA


def test_a_token_with_a_line_break_is_named_as_the_cause(bucket):
    text = shown(lambda: bucket(session_token="hush\n").read("file"))
    assert "line break" in text and "hush" not in text


@pytest.mark.parametrize(("scheme", "advice"), [("s3", "AWS_SKIP_SIGNATURE"), ("hf", "the token"), ("http", "query")])
def test_a_refusal_has_advice_for_its_service(server, bucket, scheme, advice):
    server.fault = lambda request: 403
    text = shown(lambda: bucket(scheme).read("file"))
    assert advice in text and ("skip_signature" in text) == (scheme == "s3")


def test_a_url_names_files_like_a_path():
    url = pickle.loads(pickle.dumps(as_path("https://me:pw@host:81/a@1/?q") / "b"))
    assert (str(url), url.name, str(as_path(url))) == ("https://host:81/a@1/b", "b", "https://host:81/a@1/b")


def test_the_hub_is_addressed_with_the_usual_token(tmp_path, monkeypatch):
    for name in ("HF_TOKEN", "HF_TOKEN_PATH", "HF_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    (tmp_path / "token").write_text("saved\n")
    settings = store_settings("hf://datasets/me/set@refs%2Fpr%2F1/train", {})
    assert settings.place == "https://huggingface.co/datasets/me/set/resolve/refs%2Fpr%2F1/train"
    assert settings.options["client_options"]["default_headers"] == {"Authorization": "Bearer saved"}
    assert not settings.options["client_options"]["allow_http"]


def test_an_aws_profile_signs_unless_keys_are_given(server, bucket, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text("[lab]\naws_access_key_id = dummy-of-lab\naws_secret_access_key = dummy\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    assert Bucket("s3://bucket/a b", {"profile": "lab"}).read("file").data == DATA
    assert "dummy-of-lab" in server.requests[0].headers["authorization"]
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert store_settings("s3://bucket/d", {}).profile is None
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert store_settings("s3://bucket/d", {}).profile == "lab"


def test_options_outrank_the_environment(server, bucket):
    with BucketServer(server.root) as other:
        assert Bucket("s3://bucket/a b", other.options()).read("file").data == DATA
    assert (len(server.requests), len(other.requests)) == (0, 1)
