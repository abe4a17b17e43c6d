"""HTTP on loopback. Jobs run commands, so a web page must not be able to reach this server."""

import contextlib
import json
import logging
import re
import socket
import socketserver
import struct
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, unquote

from runbell.emulator.http.errors import ApiError, Json
from runbell.emulator.http.routing import Reply, Request, Route
from runbell.emulator.http.wire import camel

MAX_BODY = 10 * 1024 * 1024
_log = logging.getLogger(__name__)


class DropConnection(Exception):
    """Raised to reset the connection in place of an answer."""


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(
        self, port: int, routes: list[Route], answer: Callable[[Route, Request], Json | Reply]
    ) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.port = self.server_address[1]
        self.routes = routes
        self.answer = answer
        self.connections: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(0.05,), name="emulator", daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in self.connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A client may hang up whenever it likes.
            _log.exception("The emulator could not handle a connection")


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        _log.debug(format, *args)

    def _serve(self) -> None:
        try:
            body = self._read_body()
            self._check_sender(body)
            self._send(self._route(body))
        except ApiError as error:
            self._send(_as_json(error.code, error.body()))
        except DropConnection:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            self.close_connection = True

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _read_body(self) -> bytes:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not re.fullmatch(r"[0-9]{1,18}", length):
            self.close_connection = True
            raise ApiError(411, "Send the body with a Content-Length.")
        if int(length) > MAX_BODY:
            self.close_connection = True
            raise ApiError(413, f"Request payload size exceeds the limit: {MAX_BODY} bytes.")
        return self.rfile.read(int(length))

    def _check_sender(self, body: bytes) -> None:
        host = self.headers.get("Host", "").lower()
        if not re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host):
            raise ApiError(403, f"The emulator answers only at http://127.0.0.1:{self.server.port}.")
        if self.headers.get("Origin") not in (None, f"http://{host}"):
            raise ApiError(403, "The emulator refuses requests from another site.")
        if body and self.headers.get_content_type() != "application/json":
            raise ApiError(415, "Send the body with Content-Type: application/json.")

    def _route(self, body: bytes) -> Reply:
        path, _, query = self.path.partition("?")
        for route in self.server.routes:
            if route.method == self.command and (match := route.pattern.fullmatch(unquote(path))):
                parameters = {camel(key.removeprefix("$")): value for key, value in parse_qsl(query)}
                headers = {key.lower(): value for key, value in self.headers.items()}
                return self._answer(route, Request(match.groupdict(), parameters, body, headers))
        raise ApiError(404, f"The emulator has no method {self.command} {path}.")

    def _answer(self, route: Route, request: Request) -> Reply:
        try:
            reply = self.server.answer(route, request)
            return reply if isinstance(reply, Reply) else _as_json(200, reply)
        except ApiError as error:
            return _as_json(error.code, route.error_body(error))
        except DropConnection:
            raise
        except Exception as problem:
            _log.exception("The emulator failed on %s %s", self.command, self.path)
            raise ApiError(500, f"The emulator failed: {problem}") from None

    def _send(self, reply: Reply) -> None:
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(reply.data)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(reply.data)


def _as_json(status: int, body: Json) -> Reply:
    return Reply(status, json.dumps(body).encode(), {"Content-Type": "application/json; charset=UTF-8"})
