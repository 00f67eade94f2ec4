"""Talk about the parts of a 3D object."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

from plotllm.errors import PlotLLMError

if TYPE_CHECKING:
    from plotllm.files import read_cloud
    from plotllm.geometry.cloud import Cloud
    from plotllm.geometry.partition import Regions, partition
    from plotllm.inference.answer import Answer
    from plotllm.inference.chat import Chat
    from plotllm.inference.editor import Editor
    from plotllm.inference.endpoint import Endpoint
    from plotllm.inference.model import Model, load
    from plotllm.inference.object import Object
    from plotllm.inference.results import Selection, Selections
    from plotllm.library.indexing import update_index
    from plotllm.library.searching import Library

# transformers imports torchao, which then warns about optional GPU kernels and its own use of torch.
logging.getLogger("torchao").addFilter(lambda record: not record.getMessage().startswith("Failed to load"))
logging.getLogger("torch.utils._pytree").addFilter(lambda record: "Enum subclass" not in record.getMessage())

# Imported on first use, so that `plotllm --help` and the geometry need no torch.
_HOMES = {
    "Answer": "inference.answer",
    "Chat": "inference.chat",
    "Cloud": "geometry.cloud",
    "Editor": "inference.editor",
    "Endpoint": "inference.endpoint",
    "Library": "library.searching",
    "Model": "inference.model",
    "Object": "inference.object",
    "Regions": "geometry.partition",
    "Selection": "inference.results",
    "Selections": "inference.results",
    "load": "inference.model",
    "update_index": "library.indexing",
    "partition": "geometry.partition",
    "read_cloud": "files",
}

__all__ = [
    "Answer",
    "Chat",
    "Cloud",
    "Editor",
    "Endpoint",
    "Library",
    "Model",
    "Object",
    "PlotLLMError",
    "Regions",
    "Selection",
    "Selections",
    "load",
    "partition",
    "read_cloud",
    "update_index",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'plotllm' has no attribute {name!r}")
    return getattr(import_module(f"plotllm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
