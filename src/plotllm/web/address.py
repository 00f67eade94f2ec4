"""Where the server listens, and who may connect."""

import ipaddress
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from plotllm.errors import SettingError

_TOKEN = re.compile(r"[\w.~-]{16,}", re.ASCII)  # what a URL, a header and a cookie all carry as it is


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    token: str | None
    other_names: Sequence[str]  # by which clients reach the server, as through a proxy

    def __post_init__(self) -> None:
        advice = "make one with: python -c 'import secrets; print(secrets.token_urlsafe())'"
        if self.token is None and (self.other_names or not _is_loopback(self.host)):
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


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
