"""Turns a URL and `storage_options` into the settings of an obstore store. Nothing here makes a request."""

import base64
import os
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from ..errors import UsageError, suggest
from ..urls import split_url

StorageOptions = Mapping[str, Any]

_RETRIES = 10
TIMEOUT = 15.0  # seconds without a byte
_LONGEST = timedelta(hours=1)  # for one request, which may carry a whole shard
_RETRYING = timedelta(minutes=2)
_GROWTH = 6  # the most by which a pause exceeds the last. With obstore's 2, ten tries are spent in four seconds.
_CLIENT_KEYS = {
    *("allow_http", "allow_invalid_certificates", "root_certificate", "user_agent", "http1_only", "http2_only"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
}
_CLOUDS = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore"}
_S3FS_KEYS = {"key": "access_key_id", "secret": "secret_access_key", "anon": "skip_signature"}
_AWS_IDENTITIES = ("access_key_id", "skip_signature", "web_identity_token_file", "credential_provider")


class StoreSettings(NamedTuple):
    """The name of an obstore class, and what its constructor takes. `profile` is an AWS profile that signs for it."""

    store: str
    place: str
    options: dict[str, Any]
    profile: str | None = None


def store_settings(url: str, storage_options: StorageOptions) -> StoreSettings:
    scheme, options = split_url(url).scheme, dict(storage_options)
    common = _common(url, options)
    if scheme in _CLOUDS:
        found = _cloud(url, options)
    elif scheme in ("http", "https", "hf"):
        address, authorization = (_hub if scheme == "hf" else _web)(url, options)
        if options:
            known = ["headers", "token", "retries", "timeout", *_CLIENT_KEYS]
            raise UsageError(f"takes no storage option {min(options)!r}.{suggest(min(options), known)}", url)
        if authorization:
            common["client_options"]["default_headers"].setdefault("Authorization", authorization)
        found = StoreSettings("HTTPStore", address, {})
    else:
        raise UsageError("shardset reads folders, and s3://, gs://, az://, http(s):// and hf://datasets/ URLs.", url)
    common["client_options"].setdefault("allow_http", not found.place.startswith("https:"))
    return found._replace(options=found.options | common)


def _common(url: str, options: dict[str, Any]) -> dict[str, Any]:
    """Takes from `options` what all services share."""
    retries, timeout = options.pop("retries", _RETRIES), options.pop("timeout", TIMEOUT)
    if type(retries) is not int or retries < 0 or type(timeout) not in (int, float) or not 0 < timeout < 1e6:
        raise UsageError("the storage options `retries` and `timeout` are a count and a number of seconds.", url)
    if not isinstance(headers := options.pop("headers", {}), Mapping):
        raise UsageError("the storage option `headers` is a dict of names and values.", url)
    wait, backoff = timedelta(seconds=timeout), {"max_backoff": timedelta(seconds=min(10, timeout)), "base": _GROWTH}
    client = {"read_timeout": wait, "connect_timeout": wait, "timeout": _LONGEST}
    given = {key: options.pop(key) for key in _CLIENT_KEYS & options.keys()}
    return {
        "client_options": {**client, **given, "default_headers": dict(headers)},
        "retry_config": {"max_retries": retries, "retry_timeout": max(_RETRYING, 4 * wait), "backoff": backoff},
    }


def _cloud(url: str, options: dict[str, Any]) -> StoreSettings:
    scheme, user, bucket, prefix, query = split_url(url)
    if user or query or not bucket:
        raise UsageError(f"write it as {scheme}://BUCKET/FOLDER, and give any credentials in storage_options.", url)
    options, profile = {key: value for key, value in options.items() if value is not None}, None  # as boto3 has it
    if scheme == "s3":
        options = {_S3FS_KEYS.get(key, key).lower().removeprefix("aws_"): value for key, value in options.items()}
        if endpoint := options.get("endpoint") or options.get("endpoint_url"):
            options["aws_endpoint_url_s3"] = endpoint  # or the variable of that name would outrank the option
        profile = options.pop("profile", None) or _usual_profile(options)
    return StoreSettings(_CLOUDS[scheme], bucket, options | {"prefix": prefix or None}, profile)


def _usual_profile(options: dict[str, Any]) -> str | None:
    """The profile that AWS's own tools would use. obstore finds all other kinds of credentials by itself."""
    if any(options.get(key) or os.environ.get(f"AWS_{key.upper()}") for key in _AWS_IDENTITIES):
        return None
    files = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
    has_files = any(os.path.isfile(os.path.expanduser(os.environ.get(*file))) for file in files.items())
    return os.environ.get("AWS_PROFILE") or ("" if has_files else None)


def _web(url: str, options: dict[str, Any]) -> tuple[str, str | None]:
    """The address and the Authorization header. A query goes with every request."""
    scheme, user, host, path, query = split_url(url)
    token, (name, _, password) = options.pop("token", None), user.partition(":")
    basic = f"Basic {base64.b64encode(unquote(f'{name}:{password}').encode()).decode()}" if user else None
    return f"{scheme}://{host}/{path}{'?' * bool(query)}{query}", f"Bearer {token}" if token else basic


def _hub(url: str, options: dict[str, Any]) -> tuple[str, str | None]:
    _, user, kind, path, query = split_url(url)
    if user or query or kind != "datasets" or "/" not in path:
        raise UsageError("write it as hf://datasets/OWNER/NAME[@REVISION][/FOLDER].", url)
    owner, repository, *folders = path.split("/")
    name, _, revision = repository.partition("@")
    endpoint = options.pop("endpoint", None) or os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    parts = [kind, owner, name, "resolve", unquote(revision) or "main", *folders]
    token = options.pop("token") if "token" in options else _hub_token()
    address = "/".join([endpoint.rstrip("/"), *(quote(part, safe="") for part in parts)])
    return address, f"Bearer {token}" if token else None


def _hub_token() -> str | None:
    """Where `hf auth login` leaves it."""
    home = os.environ.get("HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
    file = Path(os.environ.get("HF_TOKEN_PATH", Path(home, "token"))).expanduser()
    return os.environ.get("HF_TOKEN") or (file.read_text(encoding="utf-8").strip() if file.is_file() else None)
