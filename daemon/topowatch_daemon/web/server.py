"""The read-only HTTP endpoints, and the live page."""

import hashlib
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from aiohttp import web
from prometheus_client import Gauge, disable_created_metrics
from prometheus_client.aiohttp import make_aiohttp_handler

from topowatch.errors import InputError
from topowatch_daemon.service.daemon import Service
from topowatch_daemon.web.guard import add_headers, host_check

LOOPBACK = "127.0.0.1"
PAGE = Path(__file__).with_name("page")

_Count = Annotated[int, msgspec.Meta(ge=0)]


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
    async def page(_: web.Request) -> web.FileResponse:
        return web.FileResponse(PAGE / "index.html")

    async def topology(request: web.Request) -> web.Response:
        if service.snapshot is None:
            return _verdict(False, "warming up")
        return _json(request, service.snapshot.topology)

    async def events(request: web.Request) -> web.Response:
        history = service.snapshot.events if service.snapshot else []
        try:
            last = msgspec.convert(request.query.get("last", len(history)), _Count, strict=False)
        except msgspec.ValidationError:
            return web.Response(status=400, text="last is not a count; give one like ?last=100\n")
        return _json(request, msgspec.json.encode(history[max(len(history) - last, 0) :]))

    async def posterior(request: web.Request) -> web.Response:
        row = await service.posterior(request.query.get("node", ""))
        if row is None:
            return web.Response(status=404, text="no such node; give ?node=ID\n")
        return _json(request, row)

    async def status(request: web.Request) -> web.Response:
        last_frame = _reading(service.metrics.last_frame)
        state = {
            "ready": service.ready,
            "healthy": service.healthy,
            "frame_age_s": max(time.time() - last_frame, 0) if last_frame else None,
            "backlog_frames": _reading(service.metrics.backlog),
            "asking": service.snapshot.asking if service.snapshot else [],
        }
        return _json(request, msgspec.json.encode(state))

    async def health(_: web.Request) -> web.Response:
        return _verdict(service.healthy, "the worker is stuck")

    async def readiness(_: web.Request) -> web.Response:
        return _verdict(service.ready, service.not_ready or "")

    disable_created_metrics()  # type: ignore[no-untyped-call]
    app = web.Application(middlewares=[host_check(listener, exempt=("/healthz", "/readyz"))])
    app.on_response_prepare.append(add_headers)
    app.add_routes(
        [
            web.get("/", page),
            web.static("/page", PAGE),
            web.get("/api/topology", topology),
            web.get("/api/events", events),
            web.get("/api/posterior", posterior),
            web.get("/api/status", status),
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


def _json(request: web.Request, body: bytes) -> web.Response:
    tag = hashlib.sha256(body).hexdigest()[:32]
    unchanged = any(known.value == tag for known in request.if_none_match or ())
    response = web.Response(status=304) if unchanged else web.json_response(body=body)
    response.etag = tag
    return response


def _reading(gauge: Gauge) -> float:
    return next(iter(gauge.collect())).samples[0].value


def _verdict(good: bool, otherwise: str) -> web.Response:
    return web.Response(text="ok\n") if good else web.Response(status=503, text=f"{otherwise}\n")
