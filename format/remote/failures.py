"""Words a failed request: what went wrong and what to do, and nothing that is secret."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from ..errors import ShardsetError

_SECRET_NAME = re.compile("key|secret|token|password|auth|cookie|sas|signature|headers", re.I)
_SHORTEST = 4  # hiding "1" or "no" would garble the message


class RemoteError(ShardsetError):
    """A request failed, and trying again did not help."""


class NoSuchObject(RemoteError):
    """The file, or its bucket, isn't there."""


class Conflict(RemoteError):
    """A request's condition did not hold: the file has changed, or is there already."""


class NoRanges(RemoteError):
    """The server sends whole files, whatever part is asked for."""


class Garbled(RemoteError):
    """Two reads of the same bytes disagree."""


def failure(error: Exception, url: Path, action: str, secrets: list[str]) -> RemoteError:
    kind, cause = type(error).__name__, without_secrets(_cause(error), secrets)
    if isinstance(error, FileNotFoundError):
        return NoSuchObject(f"can't {action}: there is no such file or bucket.", url)
    if kind in ("PreconditionError", "AlreadyExistsError"):
        return Conflict(f"can't {action}: it was changed meanwhile.", url)
    if kind in ("PermissionDeniedError", "UnauthenticatedError"):
        advice = "Check the credentials. A public bucket needs storage_options={'skip_signature': True}."
        return RemoteError(f"can't {action}: access is denied ({cause}). {advice}", url)
    if re.search("RangeNotSupported|NotPartial", str(error)):
        advice = "Read it with a cache= that holds it, or fetch it with `shardset copy`."
        return NoRanges(f"can't {action}: the server ignores requests for a range of bytes. {advice}", url)
    advice = "Check the URL, region, credentials and network. The storage options `retries` and `timeout` wait longer."
    return RemoteError(f"can't {action}: {cause}. {advice}", url)


def _cause(error: Exception) -> str:
    """Of a server's answer only the status and the code are kept, since the rest may repeat the request's headers."""
    text = str(error).partition("\n\nDebug source")[0]
    if status := re.search(r"status code: (\d{3}[A-Za-z ]*)", text):
        code = re.search(r"<Code>(\w+)</Code>", text)
        return f"the server answers {status[1].strip()}{f', {code[1]}' if code else ''}"
    roots = re.findall(r'message: "([^"]+)"|\b(TimedOut|IncompleteBody|IncompleteMessage)\b', str(error))
    return " ".join(text.split())[:400].rstrip(".") + "".join(f" ({''.join(root)})" for root in roots[-1:])


def without_secrets(text: str, secrets: list[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return re.sub(r"(://)(?:[^\s/]*@)?([^\s?]*)(?:\?\S*)?", r"\1\2", text)


def secrets_in(options: Mapping[str, object]) -> list[str]:
    """What might be a secret among some options and in the environment, in each spelling."""
    clouds = {name: value for name, value in os.environ.items() if re.match("(AWS|GOOGLE|AZURE|HF)_", name)}
    values = [*_texts(options, False), *_texts(clouds, False)]
    return [text for value in values for text in (value, quote(value), unquote(value)) if len(text) >= _SHORTEST]


def _texts(options: Mapping[str, object], are_secret: bool) -> Iterator[str]:
    for name, value in options.items():
        is_secret = are_secret or bool(_SECRET_NAME.search(str(name)))
        if isinstance(value, Mapping):
            yield from _texts(value, is_secret)
        elif is_secret and isinstance(value, str):
            yield value
