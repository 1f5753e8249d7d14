"""Small HTTP servers on loopback: one that a function answers for, and a webhook's receiver."""

import http.client
import json
import ssl
import threading
from collections.abc import Callable
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

from harness.system import DEADLINE
from interop.relay.certificates import Certificate


class Request(NamedTuple):
    method: str
    path: str
    headers: Message
    body: bytes


class Answer(NamedTuple):
    status: int
    body: bytes = b""
    headers: tuple[tuple[str, str], ...] = ()


def call(port: int, method: str, path: str, body: bytes | None = None, headers: dict[str, str] | None = None) -> Answer:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=DEADLINE)
    try:
        connection.request(method, path, body, headers or {"Content-Type": "application/json"})
        response = connection.getresponse()
        return Answer(response.status, response.read())
    finally:
        connection.close()


def ask(port: int, method: str, path: str, body: object = None) -> Any:
    """Makes a request in JSON that must succeed."""
    answer = call(port, method, path, None if body is None else json.dumps(body).encode())
    assert answer.status < 300, answer
    return json.loads(answer.body or "null")


def forward(port: int, request: Request) -> Answer:
    headers = {name: value for name, value in request.headers.items() if name.lower() != "content-length"}
    return call(port, request.method, request.path, request.body, headers)


class WebServer(ThreadingHTTPServer):
    """Has `answer` serve each whole request, one at a time. It refuses a body of more than `limit` bytes unread.

    With `own` it speaks TLS, and with `client` asks for that certificate. A `ConnectionError` of `answer` hangs up.
    """

    def __init__(
        self, answer: Callable[[Request], Answer], own: Certificate | None = None, client: Certificate | None = None
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.limit, self.lock = answer, 2 << 20, threading.Lock()
        self.url = f"{'https' if own else 'http'}://127.0.0.1:{self.server_port}"
        if own:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(own.path, own.key)
            if client:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(client.path)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: WebServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def handle_expect_100(self) -> bool:
        return int(self.headers["Content-Length"]) > self.server.limit or super().handle_expect_100()

    def do_GET(self) -> None:
        if (length := int(self.headers.get("Content-Length", 0))) > self.server.limit:
            return self.send_error(413)
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionError
        with self.server.lock:
            answer = self.server.answer(Request(self.command, self.path, self.headers, body))
        self.send_response(answer.status)
        for name, value in [*answer.headers, ("Content-Length", str(len(answer.body)))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)
        return None

    def do_POST(self) -> None:
        self.do_GET()

    def log_message(self, *_: object) -> None:
        pass


class Receiver(WebServer):
    """Keeps the requests that it takes, and their records. `script` may give another answer first."""

    def __init__(self, own: Certificate | None = None) -> None:
        super().__init__(self._receive, own)
        self.requests: list[Request] = []
        self.records: list[Any] = []
        self.script: Callable[[Request], Answer | None] = lambda _: None

    def _receive(self, request: Request) -> Answer:
        if answer := self.script(request):
            return answer
        self.requests.append(request)
        self.records += json.loads(request.body)
        return Answer(204)
