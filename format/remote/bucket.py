"""Bucket: the files under one URL. Every request goes through it, and no error or repr of it holds a secret."""

import importlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from ..errors import ShardsetError, StrPath, UsageError
from ..urls import as_path
from .failures import RemoteError, failure, is_panic, secrets_in, without_secrets
from .services import StorageOptions, store_settings

T = TypeVar("T")

_first_caller: list[int] = []  # the process in which obstore's threads run


class Reply(NamedTuple):
    """Some bytes of a file, the size of all of it, and the server's name for this version of it, if it has one."""

    data: memoryview
    size: int
    tag: str | None


class Bucket:
    """`url` is fit for messages. Threads may share a Bucket, and its pickle, which holds the options, opens anew."""

    def __init__(self, url: StrPath, storage_options: StorageOptions | None = None) -> None:
        options = {} if storage_options is None else storage_options
        if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
            raise UsageError("storage_options is a dict of options by name, such as {'region': 'eu-west-1'}.", url)
        self.url, self._given = as_path(url), (os.fspath(url), dict(options))
        self._settings = store_settings(*self._given)
        self._store: Any = None
        self._connecting = threading.Lock()  # as each client loads all root certificates

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, self._given

    def __repr__(self) -> str:
        return f"Bucket({str(self.url)!r})"

    @contextmanager
    def calling(self, path: str, action: str) -> Iterator[Any]:
        """Lends the obstore store, whose paths are relative to `url`, and words its errors as "can't `action`"."""
        self.refuse_fork()
        with self._connecting:
            store = self._store = self._store or self._connect()
        try:
            yield store
        except BaseException as error:
            if not _is_obstores(error):
                raise
            raise failure(error, self.url / path, action, self._secrets()) from None

    def read(self, path: str, start: int = 0, stop: int | None = None) -> Reply:
        """A whole file, or else a range that isn't empty."""
        options = {} if stop is None else {"range": (start, stop)}
        return self.get(path, options, reply_of)

    def get(self, path: str, options: dict[str, Any], receive: Callable[[Any], T]) -> T:
        """Hands obstore's GetResult to `receive`, and starts again if the body fails.

        obstore retries up to the headers, but resumes a body only if the server names its versions.
        """
        began, attempt = time.monotonic(), 0
        with self.calling(path, "read it") as store:
            while True:
                result = store.get(path, options=options)
                try:
                    return receive(result)
                except _needed("obstore.exceptions").GenericError:
                    limits = self._settings.options["retry_config"]
                    is_late = time.monotonic() - began > limits["retry_timeout"].total_seconds()
                    if attempt >= limits["max_retries"] or is_late:
                        raise
                time.sleep(min(1, 0.02 * 2**attempt))
                attempt += 1

    def _connect(self) -> Any:
        name, place, options, profile = self._settings
        store = getattr(_needed("obstore.store"), name)
        try:
            return store(place, **(options if profile is None else _with_profile(profile, options)))
        except ShardsetError:
            raise
        except Exception as error:
            cause = without_secrets(str(error).partition("\n")[0].rstrip("."), self._secrets())
            raise UsageError(f"can't set up a client: {cause}. Check the URL and storage_options.", self.url) from None

    def refuse_fork(self) -> None:
        if not _first_caller:
            _first_caller.append(os.getpid())
        if _first_caller[0] != os.getpid():
            advice = "Use shardset's Loader, or give the DataLoader multiprocessing_context='spawn'."
            problem = "can't be read in a process that was forked after a request, where obstore would hang."
            raise RemoteError(f"{problem} {advice}", self.url)

    def _secrets(self) -> list[str]:
        return secrets_in(self._given[1]) + secrets_in(self._settings.options)


def reply_of(result: Any) -> Reply:
    meta = result.meta
    return Reply(memoryview(result.bytes()), meta["size"], meta["e_tag"])


def _is_obstores(error: BaseException) -> bool:
    """It also raises built-in errors, and a panic, whose class can't be imported."""
    kinds = _needed("obstore.exceptions").BaseError, FileNotFoundError, ValueError
    return (isinstance(error, kinds) and not isinstance(error, ShardsetError)) or is_panic(error)


def _with_profile(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Options and variables outrank the profile's region and endpoint, as in AWS's own tools."""
    session = _needed("botocore.session").Session(profile=name or None)
    provider = _needed("obstore.auth.boto3").Boto3CredentialProvider(_needed("boto3").Session(botocore_session=session))
    variables = (name for name in os.environ if name.startswith("AWS_"))
    named = {name.lower().removeprefix("aws_") for name in (*options, *variables)}
    if "region" in named:
        provider.config.pop("region", None)
    endpoint = session.get_scoped_config().get("endpoint_url")
    is_outranked = not named.isdisjoint(("endpoint", "endpoint_url", "endpoint_url_s3"))
    place = {"endpoint": endpoint} if endpoint and not is_outranked else {}
    return options | place | {"credential_provider": provider}


def _needed(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        advice = 'In shardset\'s folder, with Python 3.11 or later, run: pip install ".[remote]"'
        raise UsageError(f"Reading a URL needs {module.partition('.')[0]}. {advice}") from None
