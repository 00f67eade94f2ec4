"""Where the server listens, and the checks on every request and WebSocket before anything else sees it."""

import re
import secrets
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plotllm.errors import SettingError
from plotllm.settings import is_loopback
from plotllm.web.refusals import MB, refusal

HEADERS = {
    # The page may load nothing from elsewhere, nor be framed. Vue needs the two unsafe sources.
    "Content-Security-Policy": (
        "default-src 'self' blob: data: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_TOKEN = re.compile(r"[\w.~-]{16,}", re.ASCII)  # what a URL, a header and a cookie all carry as it is


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    token: str | None
    other_names: Sequence[str]  # by which clients reach the server, as through a proxy

    def __post_init__(self) -> None:
        advice = "make one with: python -c 'import secrets; print(secrets.token_urlsafe())'"
        if self.token is None and (self.other_names or not is_loopback(self.host)):
            raise SettingError(f"serving other machines needs --token or PLOTLLM_TOKEN; {advice}")
        if self.token is not None and not _TOKEN.fullmatch(self.token):
            raise SettingError(f"a token is 16 or more letters, digits and ._~- marks; {advice}")

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            raise SettingError(
                f"cannot listen there: {error.strerror}; try another --port or --host"
            ) from error
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # streamed pieces are tiny
        return listener

    def url(self, listener: socket.socket) -> str:
        host, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        query = f"?token={self.token}" if self.token else ""
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/{query}"


class Guard:
    def __init__(self, app: ASGIApp, hosts: Sequence[str], token: str | None, upload_mb: int) -> None:
        self.app, self.token, self.upload_mb = app, token, upload_mb
        self.hosts = {"localhost", "127.0.0.1", "::1", *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        response = None if scope["type"] == "lifespan" else self._intercept(HTTPConnection(scope))
        if response and scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # the handshake fails with 403
        else:
            await (response or self.app)(scope, receive, send_with_headers)

    def _intercept(self, request: HTTPConnection) -> Response | None:
        host = request.headers.get("host", "").lower()
        # Another site can point a name of its own at this address, and is then its own origin.
        if _host_name(host) not in {*self.hosts, request.scope["server"][0]}:
            return refusal(403, "this server does not answer to that host name; see --allow-host")
        if request.headers.get("origin", f"http://{host}").lower() not in (
            f"http://{host}",
            f"https://{host}",
        ):
            return refusal(403, "requests from other sites are not allowed")
        if self.token and (response := self._check_token(request, self.token)):
            return response
        if int(request.headers.get("content-length", 0)) > self.upload_mb * MB:
            return refusal(413, f"the upload is over this server's limit of {self.upload_mb} MB")
        return None

    def _check_token(self, request: HTTPConnection, token: str) -> Response | None:
        def matches(given: str) -> bool:
            return secrets.compare_digest(given.encode(errors="replace"), token.encode())

        cookie = f"plotllm-{request.scope['server'][1]}"  # browsers share cookies between ports
        if matches(request.query_params.get("token", "")) and request.scope["path"] == "/":
            welcome = RedirectResponse("/", 303)  # takes the token out of the address bar
            welcome.set_cookie(cookie, token, httponly=True, samesite="lax")
            return welcome
        bearer = request.headers.get("authorization", "").rpartition(" ")[2]
        if matches(bearer) or matches(request.cookies.get(cookie, "")):
            return None
        response = refusal(401, "open /?token=TOKEN, or send the header Authorization: Bearer TOKEN")
        response.headers["WWW-Authenticate"] = "Bearer"
        return response


def _host_name(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return (name if colon and port.isdigit() else host).strip("[]")
