"""What keeps other sites, open in an operator's browser, away from the endpoints."""

import os
import socket
from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

_HOSTS = "TOPOWATCH_HTTP_HOSTS"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def host_check(listener: socket.socket, exempt: Collection[str]) -> Middleware:
    """Refuse a request under a name that a stranger could own.

    A site can point its own name at this address (DNS rebinding), and the browser then lets it read the
    answers. It cannot change the Host header, which still bears that name.
    """
    listed = os.environ.get(_HOSTS, "").replace(",", " ").split()
    if not ip_address(listener.getsockname()[0]).is_loopback:
        listed.append(socket.getfqdn())
    known = {_name(host) for host in listed}

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        name = _name(request.headers.get("Host", "localhost"))
        if request.path in exempt or (name and (name in known or _is_local(name))):
            return await handler(request)
        return web.Response(
            status=421,
            text=f"{name!r} is not a known name of this daemon; if it is one, add it to {_HOSTS}\n",
        )

    return check


def _name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_local(name: str) -> bool:
    """An address, or a name that public DNS does not give out, such as that of a container."""
    try:
        ip_address(name)
    except ValueError:
        return "." not in name or name.endswith(".localhost")
    return True
