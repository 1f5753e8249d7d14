"""Stands before a registry as a gateway would: with TLS and a login, and at times away."""

import base64

from interop.relay.certificates import Certificate
from interop.relay.registry import API, Registry
from interop.relay.web import Answer, Request, WebServer, call


class Gateway(WebServer):
    """`outage` is a status to answer with, or 0 to hang up. With `client` it asks for that certificate."""

    def __init__(
        self, registry: Registry, login: str = "", own: Certificate | None = None, client: Certificate | None = None
    ) -> None:
        super().__init__(self._pass_on, own, client)
        self.registry = registry
        self.authorization = f"Basic {base64.b64encode(login.encode()).decode()}" if login else None
        self.outage: int | None = None
        self.turned_away = 0

    def _pass_on(self, request: Request) -> Answer:
        if (outage := self.outage) is not None:
            self.turned_away += 1
            if not outage:
                raise ConnectionError
            return Answer(outage)
        if request.headers.get("Authorization") != self.authorization:
            return Answer(401)
        headers = {name: request.headers[name] for name in ("Accept", "Content-Type") if name in request.headers}
        return call(self.registry.port, request.method, API + request.path, request.body, headers)
