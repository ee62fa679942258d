"""The read-only HTTP endpoints, and the live page."""

import hashlib
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from aiohttp import web
from prometheus_client import Gauge, disable_created_metrics
from prometheus_client.aiohttp import make_aiohttp_handler

from topowatch.errors import InputError
from topowatch_daemon.service.daemon import Service
from topowatch_daemon.web.guard import add_headers, host_check
from topowatch_daemon.web.rendering import PAGE
from topowatch_daemon.web.views import Choice, Views, coordinates

LOOPBACK = "127.0.0.1"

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
    views = Views(service)

    async def page(_: web.Request) -> web.FileResponse:
        return web.FileResponse(PAGE / "index.html")

    async def topology(request: web.Request) -> web.Response:
        if service.snapshot is None:
            return _verdict("warming up")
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

    async def state(request: web.Request) -> web.Response:
        body = await service.state()
        return no_state() if body is None else _json(request, body)

    async def case(_: web.Request) -> web.Response:
        text = await service.case()
        if text is None:
            return no_state()
        return web.Response(text=text, headers={"Content-Disposition": 'attachment; filename="case.m"'})

    def no_state() -> web.Response:
        network = service.options.network
        if service.options.model.electrical and network and network.electrical:
            return _verdict("there is no state yet; it needs some frames")
        return web.Response(status=404, text="only a grid has a state; serve --model ac with a --network\n")

    async def places(request: web.Request) -> web.Response:
        return _json(request, msgspec.json.encode(coordinates(service.options.network)))

    async def page_view(request: web.Request) -> web.Response:
        if service.snapshot is None:
            return _verdict("warming up")
        try:
            choice = msgspec.convert(dict(request.query), Choice, strict=False)
        except msgspec.ValidationError:
            return web.Response(status=400, text="events is not a count; give one like ?events=100\n")
        return _json(request, msgspec.json.encode(await views.of(service.snapshot, choice)))

    async def status(request: web.Request) -> web.Response:
        last_frame = _reading(service.metrics.last_frame)
        body = {
            "ready": service.ready,
            "not_ready": service.not_ready,
            "healthy": service.healthy,
            "frame_age_s": max(time.time() - last_frame, 0) if last_frame else None,
            "backlog_frames": _reading(service.metrics.backlog),
            "asking": service.snapshot.asking if service.snapshot else [],
        }
        return _json(request, msgspec.json.encode(body))

    async def health(_: web.Request) -> web.Response:
        return _verdict(None if service.healthy else "the worker is stuck")

    async def readiness(_: web.Request) -> web.Response:
        return _verdict(service.not_ready)

    disable_created_metrics()  # type: ignore[no-untyped-call]
    app = web.Application(middlewares=[host_check(listener, exempt=("/healthz", "/readyz"))])
    app.on_response_prepare.append(add_headers)
    app.add_routes(
        [
            web.get("/", page),
            web.get("/page/view", page_view),
            web.static("/page", PAGE),
            web.get("/api/topology", topology),
            web.get("/api/events", events),
            web.get("/api/posterior", posterior),
            web.get("/api/state", state),
            web.get("/api/case.m", case),
            web.get("/api/coordinates", places),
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


def _verdict(trouble: str | None) -> web.Response:
    return web.Response(status=503, text=f"{trouble}\n") if trouble else web.Response(text="ok\n")
