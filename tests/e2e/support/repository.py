"""A Helm repository on loopback that records requests and misbehaves.

A fault is a function of the Exchange. It returns True if it has answered,
and anything else to let the ordinary answer follow.
"""

import base64
import contextlib
import fnmatch
import hashlib
import socket
import ssl
import struct
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from .files import to_bytes
from .host import wait_until


@dataclass
class Request:
    method: str
    path: str  # decoded, without the query
    target: str  # as sent
    headers: Message
    status: int = None  # until answered

    @property
    def from_helm(self):
        return self.headers.get("User-Agent", "").startswith("Helm/")


@dataclass
class Status:
    code: int
    headers: dict = None
    body: bytes = b""

    def __call__(self, exchange):
        return exchange.answer(self.code, self.body, self.headers)


def Redirect(location, code=302):
    return Status(code, {"Location": location})


@dataclass
class Stall:
    """Answers late."""

    seconds: float

    def __call__(self, exchange):
        exchange.pause(self.seconds)


class Gate:
    """Holds requests until open() is called."""

    def __init__(self):
        self._reached = threading.Event()
        self._open = threading.Event()

    def __call__(self, exchange):
        self._reached.set()
        while not self._open.is_set():
            exchange.pause(0.01)

    def wait(self):
        """Returns once a request has arrived."""
        wait_until(self._reached.is_set, "a request to reach the gate")

    def open(self):
        self._open.set()


@dataclass
class Drip:
    """Sends size bytes of the body every interval."""

    size: int = 1
    interval: float = 0.1

    def __call__(self, exchange):
        body = exchange.body
        exchange.answer(200, b"", length=len(body))
        for start in range(0, len(body), self.size):
            exchange.wfile.write(body[start:start + self.size])
            exchange.pause(self.interval)
        return True


@dataclass
class Cut:
    """Closes the connection after part of the body; by default, half."""

    after: int = None

    def __call__(self, exchange):
        body = exchange.body
        sent = len(body) // 2 if self.after is None else self.after
        exchange.close_connection = True
        return exchange.answer(200, body[:sent], length=len(body))


class Reset(Cut):
    """Like Cut, with a TCP reset."""

    def __call__(self, exchange):
        super().__call__(exchange)
        exchange.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER,
                                       struct.pack("ii", 1, 0))
        exchange.connection.close()
        return True


@dataclass
class WrongLength:
    """Sends the whole body, with a Content-Length that is off by error."""

    error: int

    def __call__(self, exchange):
        exchange.close_connection = True
        return exchange.answer(200, exchange.body,
                               length=len(exchange.body) + self.error)


class Exchange(BaseHTTPRequestHandler):
    """One connection. record and body describe its current request."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        # Clients get killed, and refuse our certificate, on purpose.
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, *arguments):
        pass

    def pause(self, seconds):
        if self.server.stopping.wait(seconds):
            raise ConnectionAbortedError

    def answer(self, status, body=b"", headers=None, length=None):
        self.record.status = status
        self.send_response(status)
        self.send_header("Content-Length",
                         len(body) if length is None else length)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        return True

    def do_GET(self):
        repository = self.server.repository
        path = unquote(urlsplit(self.path).path)
        self.record = Request(self.command, path, self.path, self.headers)
        self.body = repository.content(path)
        repository.requests.append(self.record)

        self.pause(repository.latency)
        fault = repository.take_fault(path)
        if not (fault and fault(self)):
            self.answer_normally(repository)

    do_CONNECT = do_HEAD = do_POST = do_GET

    def answer_normally(self, repository):
        if not repository.admits(self.headers.get("Authorization")):
            return self.answer(401, headers={
                "WWW-Authenticate": 'Basic realm="charts"'})
        return repository.respond(self)

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, repository):
        super().__init__((repository.ip, repository.port), Exchange)
        self.repository = repository
        self.stopping = threading.Event()
        self.connections = set()
        if repository.tls:
            self.socket = repository.tls.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False)


class Repository:
    """Serves from construction until stop().

    auth     (user, password) to demand, or None
    ip       where it listens
    tls      a server's ssl.SSLContext, for https
    latency  seconds added to each request
    etags    whether to send ETag and honour If-None-Match
    files    {"/path": bytes}; an "/index.yaml" replaces the generated one
    requests every Request so far; clear it at will
    """

    def __init__(self, *charts, auth=None, tls=None, latency=0, etags=True,
                 ip="127.0.0.1"):
        self.auth = auth
        self.ip = ip
        self.tls = tls
        self.latency = latency
        self.etags = etags
        self.files = {}
        self.requests = []
        self.port = 0
        self._lock = threading.Lock()  # guards the three below
        self._entries = {}
        self._index = None
        self._faults = {}
        self._server = None
        for chart in charts:
            self.add(chart)
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://{self.ip}:{self.port}"

    def start(self):
        """Listens; after stop(), on the same port."""
        self._server = Server(self)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=[0.01],
                         daemon=True).start()

    def stop(self):
        """Drops every connection and refuses new ones."""
        server, self._server = self._server, None
        if not server:
            return
        server.shutdown()
        server.server_close()
        server.stopping.set()
        for connection in list(server.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def add(self, chart, **fields):
        """Publishes and returns chart. fields override its index entry."""
        self.files[f"/{chart.filename}"] = chart.archive
        if chart.provenance:
            self.files[f"/{chart.filename}.prov"] = chart.provenance
        with self._lock:
            self._index = None
            self._entries[chart.name, chart.version] = {
                **chart.metadata, "digest": chart.digest,
                "urls": [chart.filename], **fields}
        return chart

    def remove(self, chart):
        del self.files[f"/{chart.filename}"]
        with self._lock:
            self._index = None
            del self._entries[chart.name, chart.version]

    def respond(self, exchange):
        """The ordinary answer to one who has been admitted."""
        if exchange.body is None:
            return exchange.answer(404)
        if not self.etags:
            return exchange.answer(200, exchange.body)
        etag = f'"{hashlib.sha256(exchange.body).hexdigest()[:16]}"'
        if exchange.headers.get("If-None-Match") == etag:
            return exchange.answer(304, headers={"ETag": etag})
        return exchange.answer(200, exchange.body, {"ETag": etag})

    def content(self, path):
        if path == "/index.yaml" and path not in self.files:
            return self.index()
        return self.files.get(path)

    def index(self):
        with self._lock:
            if self._index is None:
                entries = {}
                for (name, _), entry in self._entries.items():
                    entries.setdefault(name, []).append(entry)
                self._index = to_bytes({"apiVersion": "v1",
                                        "entries": entries})
            return self._index

    def admits(self, authorization):
        if not self.auth:
            return True
        token = base64.b64encode(":".join(self.auth).encode()).decode()
        return authorization == f"Basic {token}"

    def fault(self, pattern, fault, times=None):
        """Applies fault to paths that match a glob, and returns it."""
        with self._lock:
            self._faults[pattern] = fault, times
        return fault

    def heal(self):
        with self._lock:
            self._faults.clear()

    def take_fault(self, path):
        with self._lock:
            for pattern, (fault, times) in self._faults.items():
                if times != 0 and fnmatch.fnmatchcase(path, pattern):
                    self._faults[pattern] = fault, times and times - 1
                    return fault
        return None

    def count(self, pattern="*"):
        return sum(fnmatch.fnmatchcase(request.path, pattern)
                   for request in self.requests)

    @property
    def index_requests(self):
        return self.count("*/index.yaml")

    @property
    def downloads(self):
        return self.count("*.tgz")
