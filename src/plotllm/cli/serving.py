"""Serving people and other programs: view and mcp."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import plotllm
from plotllm.cli import options as o
from plotllm.cli.job import ENDPOINT, LOADING, Job, with_job
from plotllm.errors import DataError, ModelError, SettingError
from plotllm.extras import require


@with_job("given_up", *LOADING, *ENDPOINT)
def view(
    job: Job,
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
) -> None:
    """Find, correct and save parts in the browser, and serve the HTTP API."""

    if job.up and not file:
        raise SettingError("--up needs FILE; the page has a control for the files that it opens")
    if upload_mb > disk_mb:
        raise SettingError(f"--disk-mb must be at least --upload-mb, which is {upload_mb}")
    server = require("plotllm.web.server", "web")
    from plotllm.web.access import Address
    from plotllm.web.refusals import Limits

    address = Address(host, port, token, allow_host or [])
    with address.listen() as listener:
        limits, path = Limits(upload_mb, memory_mb, disk_mb), file and file.expanduser().absolute()
        library = _library(path, job) if path and path.is_dir() else None
        first = path if library is None else None
        server.serve(job.model, address, listener, limits, first, job.up, library, browser=not no_browser)


def mcp(
    folders: Annotated[
        list[Path], Argument(metavar="FOLDER...", help="The only folders that it may read and write.")
    ],
    model: o.GeneralModel = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
) -> None:
    """Offer the tools to an MCP client, over standard input and output."""
    from plotllm.assistants.folders import Folders

    allowed = Folders(folders)
    job = Job(model_name=model, device=device, dtype=dtype)
    require("plotllm.assistants.mcp_server", "assistants").new_server(allowed, lambda: job.model).run()


def _library(index: Path, job: Job) -> "plotllm.Library":
    """The index's own model serves the page too, unless another is named."""
    library = plotllm.Library(index, device=job.device)
    if job.model_name is None and library.model_name != "general":
        job.model_name = library.model_name
    model = job.model
    with suppress(ModelError, DataError):  # it cannot search this index, which then loads its own
        library = plotllm.Library(index, model)
    return library
