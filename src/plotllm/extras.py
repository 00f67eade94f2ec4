"""Optional dependencies."""

from importlib import import_module
from types import ModuleType

from plotllm.errors import PlotLLMError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise PlotLLMError(
            f"this needs the `{extra}` extra ({error}). In the plotllm folder, run: pip install '.[{extra}]'"
        ) from error
