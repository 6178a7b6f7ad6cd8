"""Tells a URL from a path, and names files under either."""

import os
import re
from pathlib import Path, PosixPath
from typing import NamedTuple

StrPath = str | os.PathLike[str]

# A URL that has been through a Path, as the arguments of commands often have, has lost one of its two slashes.
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+]+://|(?:s3|gs|az|https?|hf):/")
# Keys are often pasted with their slashes unescaped, so after a colon that starts no port, a slash doesn't end it.
_USER = re.compile(r"(?:[^/]*|[^/:\[]*:(?!\d+/).*)@")


class UrlParts(NamedTuple):
    scheme: str
    user: str
    host: str
    path: str
    query: str


class Url(PosixPath):
    """Names a remote file wherever a Path would name a local one. Made by `as_path`, it holds no secret."""

    def __str__(self) -> str:
        return super().__str__().replace(":/", "://", 1)

    def __fspath__(self) -> str:
        return str(self)


def is_url(path: StrPath) -> bool:
    return bool(_SCHEME.match(os.fspath(path)))


def as_path(path: StrPath) -> Path:
    """A Path, or a Url without the user part and the query, either of which may be a secret."""
    if not is_url(path):
        return Path(path)
    parts = split_url(path)
    return Url(f"{parts.scheme}://{parts.host}/{parts.path}")


def split_url(url: StrPath) -> UrlParts:
    scheme, rest = re.split("://?", os.fspath(url), maxsplit=1)
    rest, _, query = rest.partition("?")
    user = _USER.match(rest)
    host, _, path = rest[user.end() if user else 0 :].partition("/")
    return UrlParts(scheme.lower(), user[0][:-1] if user else "", host, path.strip("/"), query)
