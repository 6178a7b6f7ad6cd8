"""Tells a URL from a path, and names files under either."""

import os
import re
from pathlib import Path, PosixPath

StrPath = str | os.PathLike[str]

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")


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
    scheme, _, host, rest, _ = split_url(os.fspath(path))
    return Url(f"{scheme}://{host}/{rest}")


def split_url(url: str) -> tuple[str, str, str, str, str]:
    """The scheme, user part, host, path and query. Keys are often pasted with their slashes unescaped."""
    scheme, _, rest = url.partition("://")
    rest, _, query = rest.partition("?")
    user = re.match(r"(?:[^/]*|[^/:\[]*:(?!\d+/).*)@", rest)
    host, _, path = rest[user.end() if user else 0 :].partition("/")
    return scheme.lower(), user[0][:-1] if user else "", host, path.strip("/"), query
