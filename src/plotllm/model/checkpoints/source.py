"""Finding a model's files: in a folder, on the Hugging Face hub, or inside this package."""

import os
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

from plotllm.errors import ModelError

BUNDLED = Path(__file__).parents[2] / "bundled"


@dataclass(frozen=True)
class Source:
    name: str
    folder: Path
    on_hub: bool = False

    @classmethod
    def find(cls, model: str | os.PathLike[str] | None) -> "Source":
        """From the hub, fetch only the small files, so that a refusal comes before a long download."""
        if model is None or (model == "bundled" and not _holds_model(Path(model))):
            return cls("bundled", BUNDLED)
        path = Path(model).expanduser()
        if path.is_dir():
            return cls(str(model), path)
        if path.exists():
            raise ModelError(f"{model} is a file; give the model's folder")
        is_hub_id = isinstance(model, str) and len(path.parts) == 2 and not model.startswith((".", "/", "~"))
        if not is_hub_id or path.parent.is_dir():
            raise ModelError(f"no model folder at {model} (a hub id has the form owner/name)")
        return cls(str(model), _download(str(model), ["*.json", "tokenizer.model"]), on_hub=True)

    def fetch(self, *patterns: str) -> Path:
        """Return the folder, once it holds the files that match."""
        return _download(self.name, list(patterns)) if self.on_hub else self.folder

    def weights_folder(self) -> Path:
        folder = self.fetch("model*.safetensors")
        return folder if any(folder.glob("model*.safetensors")) else self.fetch("pytorch_model*.bin")


def _holds_model(folder: Path) -> bool:
    """Tell a saved model or encoder from a folder that only has the name, such as a run's."""
    return any((folder / name).is_file() for name in ("plotllm.json", "encoder.json", "added_tokens.json"))


def _download(repository: str, patterns: list[str]) -> Path:
    try:
        return Path(snapshot_download(repository, allow_patterns=patterns))
    except Exception as error:  # the hub client passes on its HTTP library's errors
        reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        raise ModelError(
            f"{repository} is not a folder, and fetching it from the hub failed: {reason}"
        ) from error
