"""Importing torch and transformers sooner."""

import gc
import sys
from importlib import import_module


def preload(module: str) -> None:
    """Import `module`, and hide all that exists by then from the garbage collector.

    The libraries make over half a million objects that live as long as the process. Searching those for
    garbage, as they load and again at exit, takes a third of a short command's time.
    """
    if module in sys.modules:
        return
    gc.collect()  # what is frozen is never freed
    gc.disable()
    try:
        import_module(module)
    finally:
        gc.freeze()
        gc.enable()
