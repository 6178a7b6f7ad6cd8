"""Words a failed request: what went wrong and what to do, and nothing that is secret."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from ..errors import ShardsetError
from ..urls import split_url

_VARIABLES = {"s3": "AWS", "gs": "GOOGLE", "az": "AZURE"}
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


class PastTheEnd(RemoteError):
    """The file ends before the part that is asked for begins."""


class Garbled(RemoteError):
    """Two reads of the same bytes disagree."""


def failure(error: BaseException, url: Path, action: str, secrets: list[str]) -> RemoteError:
    kind, cause = type(error).__name__, without_secrets(_cause(error), secrets)
    if isinstance(error, FileNotFoundError):
        return NoSuchObject(f"can't {action}: there is no such file or bucket.", url)
    if kind in ("PreconditionError", "AlreadyExistsError"):
        return Conflict(f"can't {action}: it was changed meanwhile.", url)
    if kind in ("PermissionDeniedError", "UnauthenticatedError"):
        return RemoteError(f"can't {action}: access is denied ({cause}). {_about_credentials(url)}", url)
    if is_panic(error) and "InvalidHeaderValue" in cause:
        return RemoteError(f"can't {action}: a key or token holds a line break or the like. Strip it.", url)
    if cause.startswith("the server answers 416"):
        return PastTheEnd(f"can't {action}: {cause}. The file is shorter than it should be.", url)
    if re.search("RangeNotSupported|NotPartial", str(error)):
        advice = "Read it with a cache= that holds it, or fetch it with `shardset copy`."
        return NoRanges(f"can't {action}: the server ignores requests for a range of bytes. {advice}", url)
    advice = "Check the URL, region, credentials and network. The storage options `retries` and `timeout` wait longer."
    return RemoteError(f"can't {action}: {cause}. {advice}", url)


def is_panic(error: BaseException) -> bool:
    return type(error).__name__ == "PanicException"


def _about_credentials(url: Path) -> str:
    if (prefix := _VARIABLES.get(scheme := split_url(url).scheme)) is None:
        return "Check the token." if scheme == "hf" else "Check the URL's password or query, or the token."
    unsigned = f"storage_options={{'skip_signature': True}}, or {prefix}_SKIP_SIGNATURE=true in the environment"
    return f"Check the credentials. To read a public bucket, set {unsigned}."


def _cause(error: BaseException) -> str:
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
