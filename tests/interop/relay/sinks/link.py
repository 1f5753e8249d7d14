"""The network between the relay and a server, with its faults."""

import contextlib
import selectors
import socket
import threading
from collections.abc import Iterator
from typing import Literal, Self

from harness import wait_until
from interop.relay.broker import lasting_port

Fault = Literal["away", "deaf", "tearing"]
# A piece of this size holds records, and is no handshake.
RECORDS_BYTES = 1500


class Link:
    """Passes the connections at `port` on to the port `server`, both on loopback.

    While it is `away` it hangs up on all. While `deaf` it loses the answers to records. While `tearing` it passes half
    of a request with records, and hangs up.
    """

    def __init__(self, server: int = 0) -> None:
        self.server, self.port = server, lasting_port()
        self.fault: Fault | None = None
        self.strikes = 0
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._clients: set[socket.socket] = set()

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.hang_up()

    @contextlib.contextmanager
    def failing(self, fault: Fault) -> Iterator[None]:
        """Has a fault during the block, and until it has struck."""
        self.strikes, self.fault = 0, fault
        try:
            if fault == "away":
                self.hang_up()
            yield
            wait_until(lambda: self.strikes >= (1 if fault == "deaf" else 2), f"the link's fault {fault} to strike")
        finally:
            self.fault = None
            self.hang_up()

    def hang_up(self) -> None:
        for client in self._clients.copy():
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        self._clients.add(client)
        with client, contextlib.suppress(OSError):
            if self.fault == "away":
                self.strikes += 1
            else:
                with socket.create_connection(("127.0.0.1", self.server)) as server:
                    self._pass(client, server)
        self._clients.discard(client)

    def _pass(self, client: socket.socket, server: socket.socket) -> None:
        is_deaf = False
        with selectors.DefaultSelector() as ready:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ready.register(end, selectors.EVENT_READ)
            while True:
                is_request = ready.select()[0][0].fileobj is client
                if not (piece := (client if is_request else server).recv(1 << 18)):
                    return
                fault = self.fault if is_request and len(piece) >= RECORDS_BYTES else None
                is_deaf = is_deaf or fault == "deaf"
                if fault == "tearing":
                    server.sendall(piece[: len(piece) // 2])
                    self.strikes += 1
                    return
                if is_request:
                    server.sendall(piece)
                elif is_deaf and self.fault == "deaf":
                    self.strikes += 1
                elif is_deaf:
                    return
                else:
                    client.sendall(piece)
