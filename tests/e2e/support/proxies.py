"""Forward proxies on loopback, which give made-up names to local servers."""

import base64
import contextlib
import http.client
import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit

SOCKS_NO_LOGIN, SOCKS_LOGIN, SOCKS_NO_METHOD = 0, 2, 255
SOCKS_IPV4, SOCKS_NAME, SOCKS_IPV6 = 1, 3, 4
SOCKS_UNREACHABLE = 4


def _relay(one, other):
    """Copies bytes both ways until either side closes."""
    peers = {one: other, other: one}
    while True:
        # select() cannot see what TLS has decrypted already.
        ready = [end for end in peers if getattr(end, "pending", int)()]
        for end in ready or select.select(peers, [], [])[0]:
            data = end.recv(65536)
            if not data:
                return
            peers[end].sendall(data)


class _Client(socketserver.StreamRequestHandler):
    rbufsize = 0  # what follows the request belongs to the relay
    disable_nagle_algorithm = True

    def handle(self):
        self.proxy = self.server.proxy
        # Clients hang up, and refuse our certificate, on purpose.
        with contextlib.suppress(OSError, EOFError):
            origin = (self.open_socks() if self.proxy.kind == "socks5"
                      else self.open_http())
            if origin:
                with origin:
                    _relay(self.connection, origin)

    def answer(self, status, headers=""):
        self.connection.sendall(
            f"HTTP/1.1 {status} {http.client.responses[status]}\r\n"
            f"{headers}Content-Length: 0\r\n\r\n".encode())

    def open_http(self):
        line = self.rfile.readline().decode()
        if not line:
            raise EOFError
        method, target, version = line.split()
        headers = http.client.parse_headers(self.rfile)
        login = headers.get("Proxy-Authorization", "").removeprefix("Basic ")
        if not self.proxy.admits(base64.b64decode(login)):
            return self.answer(407, 'Proxy-Authenticate: Basic realm="x"\r\n'
                               "Connection: close\r\n")

        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        origin = self.proxy.connect(url.hostname, url.port or 80)
        if not origin:
            self.answer(502, "Connection: close\r\n")
        elif method == "CONNECT":
            self.answer(200)
        else:
            # The client's next request may be for another host.
            del headers["Proxy-Authorization"], headers["Connection"]
            headers["Connection"] = "close"
            path = target.removeprefix(f"http://{url.netloc}")
            fields = "".join(f"{name}: {value}\r\n"
                             for name, value in headers.items())
            origin.sendall(
                f"{method} {path} {version}\r\n{fields}\r\n".encode()
                + self.read(int(headers.get("Content-Length", 0))))
            with origin.makefile("rb", buffering=0) as reply:
                self.connection.sendall(
                    reply.readline() + b"Connection: close\r\n")
        return origin

    def read(self, size):
        data = self.connection.recv(size, socket.MSG_WAITALL) if size else b""
        if len(data) < size:
            raise EOFError
        return data

    def read_counted(self):
        return self.read(self.read(1)[0])

    def log_in_to_socks(self):
        self.read(1)
        method = SOCKS_LOGIN if self.proxy.login else SOCKS_NO_LOGIN
        if method not in self.read_counted():
            method = SOCKS_NO_METHOD
        self.connection.sendall(bytes([5, method]))
        if method != SOCKS_LOGIN:
            return method == SOCKS_NO_LOGIN

        self.read(1)
        admitted = self.proxy.admits(
            self.read_counted() + b":" + self.read_counted())
        self.connection.sendall(bytes([1, not admitted]))
        return admitted

    def open_socks(self):
        if not self.log_in_to_socks():
            return None
        kind = self.read(4)[3]
        if kind == SOCKS_NAME:
            host = self.read_counted().decode()
        elif kind == SOCKS_IPV4:
            host = socket.inet_ntop(socket.AF_INET, self.read(4))
        else:
            host = socket.inet_ntop(socket.AF_INET6, self.read(16))
        origin = self.proxy.connect(host, int.from_bytes(self.read(2), "big"))
        status = 0 if origin else SOCKS_UNREACHABLE
        self.connection.sendall(bytes([5, status, 0, SOCKS_IPV4]) + bytes(6))
        return origin


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024


class Proxy:
    """Serves from construction until stop(). It reaches only 127.0.0.1, which
    is where it finds every name that ends in .test or .invalid.

    kind     "http", "https" (with tls, a server's ssl.SSLContext) or "socks5"
    login    (user, password) to demand, or None
    ports    {the port asked for: the port to connect to}
    requests "host:port" for each admitted request so far; clear it at will
    refusals how many logins were wrong or missing
    """

    def __init__(self, kind="http", login=None, tls=None, port=0):
        self.kind = kind
        self.login = login
        self.ports = {}
        self.requests = []
        self.refusals = 0
        self._server = _Server(("127.0.0.1", port), _Client)
        self._server.proxy = self
        if kind == "https":
            self._server.socket = tls.wrap_socket(
                self._server.socket, server_side=True,
                do_handshake_on_connect=False)
        self.port = self._server.server_address[1]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{kind}://{self.address}"
        threading.Thread(target=self._server.serve_forever, args=[0.01],
                         daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def admits(self, login):
        admitted = not self.login or login == ":".join(self.login).encode()
        self.refusals += not admitted
        return admitted

    def connect(self, host, port):
        """A socket to the origin, or None."""
        self.requests.append(f"{host}:{port}")
        if not (host.endswith((".test", ".invalid"))
                or host in ("127.0.0.1", "localhost")):
            return None
        try:
            origin = socket.create_connection(
                ("127.0.0.1", self.ports.get(port, port)))
        except ConnectionRefusedError:
            return None
        origin.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return origin
