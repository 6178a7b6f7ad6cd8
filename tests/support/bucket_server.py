"""A stand-in for object storage on loopback: serves a folder, whose subfolders are buckets, and fails on request.

It reads for every scheme, writes as S3 does (whole files also as GCS and Azure do), and checks no signature.
"""

import base64
import random
import re
import sys
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

SCHEMES = ["s3", "gs", "az", "http", "hf"]
KEY_ID, SECRET = "dummy-key-id", "dummy-secret-key"


class Request(NamedTuple):
    method: str
    path: str  # under the served folder
    query: dict
    headers: dict  # with names in lower case
    body: bytes


class BucketServer(ThreadingHTTPServer):
    """`fault(request)` gives None, a status, "stall", "cut", "corrupt" or "whole", which ignores a Range."""

    request_queue_size = 1024

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.endpoint = Path(root), f"http://127.0.0.1:{self.server_port}"
        self.requests, self.sent, self.fault, self.tags = [], 0, lambda request: None, True
        self.lock, self.closing, self.parts = threading.Lock(), threading.Event(), {}
        self.random = random.Random(0)
        self.notes = {}  # the metadata of each version of a file

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, address)

    def url(self, path, scheme="s3"):
        """Of `root / path`, whose first part is the bucket."""
        bucket, _, rest = path.partition("/")
        special = {"http": f"{self.endpoint}/{path}", "hf": f"hf://datasets/owner/{bucket}/{rest}"}
        return special.get(scheme, f"{scheme}://{path}")

    def options(self, scheme="s3", **more):
        """Storage options that lead here and nowhere else, so that no client looks for credentials."""
        azure_key = base64.b64encode(SECRET.encode()).decode()
        return {
            "s3": {
                "endpoint": self.endpoint,
                "region": "us-east-1",
                "access_key_id": KEY_ID,
                "secret_access_key": SECRET,
            },
            "gs": {"base_url": self.endpoint, "bearer_token": SECRET},  # its writes ignore skip_signature
            "az": {"endpoint": self.endpoint, "account_name": "dummy", "account_key": azure_key},
            "http": {},
            "hf": {"endpoint": self.endpoint, "token": SECRET},
        }[scheme] | more

    def environment(self):
        """The same for s3://, as variables."""
        found = {f"AWS_{key.upper()}": value for key, value in self.options().items()}
        return found | dict.fromkeys(["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"], self.endpoint)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self):
        url, headers = urlsplit(self.path), {name.lower(): value for name, value in self.headers.items()}
        path = re.sub(r"^datasets/owner/([^/]+)/resolve/[^/]+", r"\1", unquote(url.path).strip("/"))
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, path, dict(parse_qsl(url.query, keep_blank_values=True)), headers, body)
        with self.server.lock:
            self.server.requests.append(request)
        self.fault = self.server.fault(request)
        if isinstance(self.fault, int):  # as S3 does, it repeats what it was sent
            return self.reply(self.fault, f"<Error><Code>Planted</Code>{self.path} {headers}</Error>".encode())
        if self.fault == "stall":
            self.close_connection = True
            return self.server.closing.wait(10)
        if self.command in ("GET", "HEAD"):
            return self.reply(*self.read(request, self.server.root / path))
        with self.server.lock:
            return self.reply(*self.write(request, self.server.root / path))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def read(self, request, file):
        if "list-type" in request.query:
            return 200, listing(file, request.query.get("prefix", ""))
        if request.query.get("comp") == "list":
            return 200, azure_listing(file, request.query["prefix"])
        if not file.is_file():
            return (404,)
        tag, size = tag_of(file), file.stat().st_size
        if request.headers.get("if-match", tag) != tag:
            return (412,)
        headers = {"Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"} | ({"ETag": tag} if self.server.tags else {})
        headers |= self.server.notes.get(tag, {}) | {"x-goog-generation": tag}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))
        if not wanted or self.fault == "whole":
            return 200, file.read_bytes(), headers
        start, stop = int(wanted[1]), min(size, int(wanted[2] or size) + 1)
        if start >= stop:
            return (416,)
        with file.open("rb") as stream:
            stream.seek(start)
            return 206, stream.read(stop - start), headers | {"Content-Range": f"bytes {start}-{stop - 1}/{size}"}

    def write(self, request, file):
        parts, data, upload = self.server.parts, request.body, request.query.get("uploadId")
        notes = {name: value for name, value in request.headers.items() if "-meta-" in name}
        if "delete" in request.query:
            keys = re.findall("<Key>(.*?)</Key>", data.decode())
            for key in keys:
                (file / key).unlink(missing_ok=True)
            deleted = "".join(f"<Deleted><Key>{key}</Key></Deleted>" for key in keys)
            return 200, f"<DeleteResult>{deleted}</DeleteResult>".encode()
        if request.method == "DELETE":
            parts.pop(upload, None) if upload else file.unlink(missing_ok=True)
            return (204,)
        if "uploads" in request.query:
            parts[upload := uuid.uuid4().hex] = {}, notes
            return 200, f"<Result><UploadId>{upload}</UploadId></Result>".encode()
        if "partNumber" in request.query:
            parts[upload][0][int(request.query["partNumber"])] = data
            return 200, b"", {"ETag": '"part"'}
        if upload:
            pieces, notes = parts.pop(upload)
            data = b"".join(part for _, part in sorted(pieces.items()))
        tag = tag_of(file) if file.is_file() else None
        if request.headers.get("if-match", tag) != tag or (tag and "if-none-match" in request.headers):
            return (412,)
        if request.headers.get("x-goog-if-generation-match") not in (None, tag or "0"):
            return (412,)
        file.parent.mkdir(parents=True, exist_ok=True)
        (new := self.server.root / ".upload").write_bytes(data)
        new.replace(file)
        self.server.notes[tag_of(file)] = notes
        done = f"<CompleteMultipartUploadResult><ETag>{tag_of(file)}</ETag></CompleteMultipartUploadResult>"
        return 200, done.encode() if "uploadId" in request.query else b"", {"ETag": tag_of(file)}

    def send_head(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def reply(self, status, body=b"", headers=None):
        self.send_head(status, len(body), headers)
        middle = len(body) // 2 if self.fault == "cut" else self.server.random.randrange(max(1, len(body)))
        if self.fault == "cut":
            body, self.close_connection = body[:middle], True
        if self.fault == "corrupt" and body:
            body = body[:middle] + bytes([body[middle] ^ 0x40]) + body[middle + 1 :]
        if self.command != "HEAD":
            self.server.sent += len(body)
            with suppress(ConnectionError):
                self.wfile.write(body)


def tag_of(file):
    status = file.stat()
    return f'"{status.st_ino:x}-{status.st_mtime_ns:x}-{status.st_size:x}"'


def listing(bucket, prefix):
    files = {file.relative_to(bucket).as_posix(): file for file in sorted(bucket.rglob("*")) if file.is_file()}
    entries = [
        f"<Contents><Key>{escape(key)}</Key><Size>{file.stat().st_size}</Size><ETag>{tag_of(file)}</ETag>"
        "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        for key, file in files.items()
        if key.startswith(prefix)
    ]
    return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()


def azure_listing(bucket, prefix):
    entries = [
        f"<Blob><Name>{file.relative_to(bucket)}</Name><Properties><Content-Length>{file.stat().st_size}"
        "</Content-Length><Content-Type/>"
        "<Last-Modified>Thu, 01 Jan 2026 00:00:00 GMT</Last-Modified></Properties></Blob>"
        for file in (bucket / prefix).rglob("*.*")
    ]
    return f"<EnumerationResults><Blobs>{''.join(entries)}</Blobs></EnumerationResults>".encode()


def flaky(seed, share=0.3):
    """A `fault` for that share of all requests."""
    rng = random.Random(seed)
    return lambda request: (
        rng.choice([503, 429, "stall", "cut", "corrupt", "corrupt"]) if rng.random() < share else None
    )
