import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from plotllm.data.questions.build import build_questions
from plotllm.data.questions.sources import open_labelled
from plotllm.model.checkpoints.encoders import load_featuriser
from plotllm.model.checkpoints.locating import Source
from plotllm.ranks import Ranks


@pytest.fixture(scope="session")
def questions(tiny_folder, named_meshes, tmp_path_factory):
    folder, ranks = tmp_path_factory.mktemp("questions"), Ranks.join("cpu")
    build_questions(
        open_labelled(named_meshes), load_featuriser(Source.find(tiny_folder), ranks.device), folder, ranks
    )
    return folder


@pytest.fixture
def finetune(tiny_folder, questions):
    """finetune(out, *overrides) is the command line of a short run on the tiny model."""

    def arguments(out, *overrides):
        short = [f"start={tiny_folder}", "epochs=2", "batch=9", "questions_per_object=4", "precision=float32"]
        changes = [word for change in [*short, "validations=1", *overrides] for word in ("--set", change)]
        return ["train", "finetune", "--data", questions, "--out", out, "--device", "cpu", *changes]

    return arguments


@pytest.fixture
def losses():
    """losses(run folder) is what TensorBoard shows."""
    return lambda run: [
        event.value for event in EventAccumulator(str(run / "tensorboard")).Reload().Scalars("train/loss")
    ]
