"""The read-only HTTP endpoints."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import msgspec
from aiohttp import web
from prometheus_client import disable_created_metrics
from prometheus_client.aiohttp import make_aiohttp_handler

from topowatch.errors import InputError
from topowatch_daemon.service import Service

LOOPBACK = "127.0.0.1"


def listen(address: str) -> socket.socket:
    """Bind HOST:PORT. With no host it is loopback, and port 0 takes any free port."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname or LOOPBACK, parts.port
    except ValueError:
        port = None
    if port is None:
        raise InputError(f"--http is {address!r}; give HOST:PORT, like {LOOPBACK}:9470")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"cannot listen on {address}: {error.strerror}; choose another address with --http"
        ) from None


def url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def serving(service: Service, listener: socket.socket) -> AsyncIterator[None]:
    async def topology(_: web.Request) -> web.Response:
        if service.snapshot is None:
            return _verdict(False, "warming up")
        return web.json_response(body=service.snapshot.topology)

    async def events(_: web.Request) -> web.Response:
        return web.json_response(
            body=msgspec.json.encode(service.snapshot.events if service.snapshot else [])
        )

    async def health(_: web.Request) -> web.Response:
        return _verdict(service.healthy, "the worker is stuck")

    async def readiness(_: web.Request) -> web.Response:
        return _verdict(service.ready, "not connected to the broker" if service.snapshot else "warming up")

    disable_created_metrics()  # type: ignore[no-untyped-call]
    app = web.Application()
    app.add_routes(
        [
            web.get("/api/topology", topology),
            web.get("/api/events", events),
            web.get("/metrics", make_aiohttp_handler(service.metrics.registry)),
            web.get("/healthz", health),
            web.get("/readyz", readiness),
        ]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()


def _verdict(good: bool, otherwise: str) -> web.Response:
    return web.Response(text="ok\n") if good else web.Response(status=503, text=f"{otherwise}\n")
