"""The page and the API on one server. NiceGUI's state is global, so a process runs one."""

import signal
import socket
import sys
import threading
import warnings
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from nicegui import ui

from plotllm import Library, Model
from plotllm.geometry.cloud import Up
from plotllm.progress import note
from plotllm.web import refusals
from plotllm.web.access import Address, Guard
from plotllm.web.api import api_routes
from plotllm.web.page.viewer import STATIC, Viewer
from plotllm.web.service import Service


def serve(
    model: Model,
    address: Address,
    listener: socket.socket,
    limits: refusals.Limits,
    file: Path | None,
    up: Up | None,
    library: Library | None,
    browser: bool,
) -> None:
    """Serve until interrupted. Every page starts with `file` or the gallery of `library`, if there is one."""
    with closing(Service(model, limits)) as service:
        service.start(file, up)
        app = _app(service, library)
        _add_page(app, service, file, up, library)
        guarded = Guard(app, [address.host, *address.other_names], address.token, limits.upload_mb)
        url = address.url(listener)
        print(url, flush=True)
        note("Ctrl+C stops the server. The API is described at /docs.")
        if browser:  # a browser inside the terminal would block
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        # Without an access log, because paths hold object ids and the token.
        config = uvicorn.Config(guarded, log_level="warning", access_log=False, timeout_graceful_shutdown=2)
        _stop_on_hangup()
        uvicorn.Server(config).run([listener])


def _stop_on_hangup() -> None:
    """Make a closed terminal stop the server in the way that removes its uploads, unless under nohup."""
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))


def _app(service: Service, library: Library | None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(service):  # here too, because uvicorn ends the process on SIGTERM
            yield

    app = FastAPIOffline(
        title="plotllm",
        version=version("plotllm"),
        summary="Upload a 3D object, then find, describe, ask about and export its parts.",
        redoc_url=None,
        lifespan=lifespan,
        max_body_size=refusals.MAX_JSON_BYTES,
        exception_handlers=dict.fromkeys(refusals.MISTAKES, refusals.respond),
    )
    app.include_router(api_routes(service, library))
    return app


def _add_page(
    app: FastAPI, service: Service, file: Path | None, up: Up | None, library: Library | None
) -> None:
    @ui.page("/")
    async def page() -> None:
        await Viewer(service, library).start(file, up)

    # NiceGUI inspects every live object as it starts, and one of torch's warns when touched.
    warnings.filterwarnings("ignore", ".*torch.distributed.reduce_op")
    ui.add_css(STATIC / "page.css", shared=True)
    ui.run_with(
        app,
        title="plotllm",
        favicon=STATIC / "icon.svg",
        language="en-US",
        tailwind=False,
        binding_refresh_interval=None,
        reconnect_timeout=30,
        show_welcome_message=False,
    )
