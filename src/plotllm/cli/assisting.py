"""Serving other assistants: mcp."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from plotllm.cli import options as o
from plotllm.extras import require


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
    from plotllm.cli.job import Job

    allowed = Folders(folders)
    job = Job(model, device, dtype, None, False, None, as_json=False, outs=[], separate=False)
    require("plotllm.assistants.mcp_server", "assistants").new_server(allowed, lambda: job.model, model).run()
