"""The viewer and the HTTP API."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import plotllm
from plotllm.cli import options as o
from plotllm.errors import SettingError
from plotllm.extras import require


def view(
    file: Annotated[
        Path | None, Argument(help="The 3D file that the page starts with, or an index to browse.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback needs --token.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None, Option(envvar="PLOTLLM_TOKEN", help="A secret that every client must send.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(help="Another name that clients reach the server by. Needs --token.")
    ] = None,
    upload_mb: Annotated[int, Option(min=1, help="The largest upload.")] = 200,
    memory_mb: Annotated[int, Option(min=1, help="The budget for encoded objects and their caches.")] = 2000,
    disk_mb: Annotated[int, Option(min=1, help="The budget for uploaded files.")] = 4000,
    model: o.ModelName = None,
    up: o.Up = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    quantize: o.Quantize = None,
    engine: o.Engine = None,
    finder: o.Finder = None,
    group_patches: o.GroupPatches = False,
    endpoint: o.EndpointUrl = None,
    endpoint_model: o.EndpointModel = None,
    endpoint_key: o.EndpointKey = None,
    endpoint_images: o.EndpointImages = False,
) -> None:
    """Find, correct and save parts in the browser, and serve the HTTP API."""
    from plotllm.cli.job import EndpointOptions, Job

    if up and not file:
        raise SettingError("--up needs FILE; the page has a control for the files that it opens")
    if upload_mb > disk_mb:
        raise SettingError(f"--disk-mb must be at least --upload-mb, which is {upload_mb}")
    server = require("plotllm.web.server", "web")
    from plotllm.web.access import Address
    from plotllm.web.refusals import Limits

    address = Address(host, port, token, allow_host or [])
    job = Job(
        model,
        device,
        dtype,
        quantize,
        group_patches,
        up,
        as_json=False,
        outs=[],
        separate=False,
        engine=engine,
        finder=finder,
        endpoint=EndpointOptions(endpoint, endpoint_model, endpoint_key, endpoint_images),
    )
    with address.listen() as listener:
        limits, path = Limits(upload_mb, memory_mb, disk_mb), file and file.expanduser().absolute()
        library = plotllm.Library(path, device=device) if path and path.is_dir() else None
        first = path if library is None else None
        server.serve(job.model, address, listener, limits, first, job.up, library, browser=not no_browser)
