"""Where an index came from: its model and its folder. Only loading the model imports torch."""

import os
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from plotllm.errors import DataError, ModelError
from plotllm.records import digest

if TYPE_CHECKING:
    from plotllm.inference.model import GeneralModel

GENERAL = Path(__file__).parents[1] / "general"  # as in parts.knowledge, which imports torch
SHAPING = ("head.", "kind_", "name_")  # the weights that decide what an entry says


def identify(model: str | os.PathLike[str] | None) -> dict[str, str]:
    """Return a model's name, and a fingerprint of those of its weights that shape an index."""
    is_general = model is None or (model == "general" and not Path(model, "finder.json").is_file())
    folder = GENERAL if model is None or is_general else Path(model).expanduser().resolve()
    try:
        with safe_open(folder / "finder.safetensors", "np") as file:
            names = sorted(name for name in file.keys() if name.startswith(SHAPING))  # noqa: SIM118
            weights = digest([zlib.crc32(file.get_tensor(name)) for name in names])
    except (OSError, SafetensorError):
        raise ModelError(
            f"{model} cannot index or search. That takes general, or the folder of a model that was "
            "taught from it; name one with --model"
        ) from None
    return {"model": "general" if is_general else str(folder), "weights": weights}


def check_model(index: Path, settings: dict[str, Any], model: dict[str, str]) -> None:
    if model["weights"] == settings["weights"]:
        return
    if model["model"] == settings["model"]:
        raise DataError(
            f"{index} was made with another version of the model {model['model']}. It can still be "
            "searched; to take in changes, index the files again with another --out"
        )
    raise DataError(
        f"{index} was made with the model {settings['model']}, not {model['model']}. Leave out --model, "
        "or index the files again with another --out"
    )


def load_model(name: str | os.PathLike[str] | None, device: str | None) -> "GeneralModel":
    from plotllm.inference.model import GeneralModel, load

    model = load(None if name == "general" else name, device)
    assert isinstance(model, GeneralModel)
    return model


def folders_of(index: Path, settings: dict[str, Any]) -> list[Path]:
    """Return where the files are if they moved with the index, and where they were when it was written."""
    beside = Path(os.path.realpath(index), settings["relative"] or settings["folder"])
    return [Path(os.path.normpath(beside)), Path(settings["folder"])]
