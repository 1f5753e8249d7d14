"""Stands before a registry as a gateway would: with TLS and a login, and at times away."""

import base64
import http.client
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from interop.relay.certificates import Certificate
from interop.relay.registry import API, Registry


class Gateway(ThreadingHTTPServer):
    """`outage` is a status to answer with, or 0 to hang up. With `client` it asks for that certificate."""

    def __init__(
        self, registry: Registry, login: str = "", own: Certificate | None = None, client: Certificate | None = None
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.registry = registry
        self.authorization = f"Basic {base64.b64encode(login.encode()).decode()}" if login else None
        self.outage: int | None = None
        self.turned_away = 0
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
    server: Gateway

    def do_GET(self) -> None:
        gateway, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if (outage := gateway.outage) is not None:
            gateway.turned_away += 1
            return self.send_error(outage) if outage else None
        if self.headers.get("Authorization") != gateway.authorization:
            return self.send_error(401)
        connection = http.client.HTTPConnection("127.0.0.1", gateway.registry.port)
        headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
        connection.request(self.command, API + self.path, body, headers)
        response = connection.getresponse()
        answer = response.read()
        connection.close()
        self.send_response(response.status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)
        return None

    def do_POST(self) -> None:
        self.do_GET()

    def log_message(self, *_: object) -> None:
        pass
