import json
import shutil
import time

import pytest
import torch
from miniature import FAMILIES, blob, byte_vocabulary, language_model, tiny_model
from processes import kill_when, torchrun
from safetensors.torch import load_file
from small_data import dialogue, read, write

import plotllm
from plotllm.atomic import locked
from plotllm.data.corpus import Example
from plotllm.model.checkpoints.encoders import save_encoder
from plotllm.ranks import Ranks
from plotllm.training.dialogue_stage import plan_passes
from plotllm.training.optimiser import OptimiserSettings


def weights(run):
    return load_file(run / "finetune/model/model.safetensors")


@pytest.mark.parametrize("family", FAMILIES)
def test_packing_keeps_the_loss_and_gradients_of_separate_examples(family):
    model = tiny_model(family, pointer_width=8)
    network, ranks = model.network.requires_grad_(True), Ranks.join("cpu")
    dialogues = [
        ["Where?", "<part_1>,<part_4>"],
        ["What is <part_2>?", "A leg.", "Why?", "To stand."],
        ["Hi", "Ho"],
    ]
    packed = [Example(dialogues[i:], model.open(blob(i)).respondent.encoding) for i in range(2)]
    separate = [Example([turns], each.encoding) for each in packed for turns in each.dialogues]

    def step(examples, tokens_per_pass):
        network.zero_grad()
        loss = sum(each.loss(network) for each in plan_passes(network, examples, tokens_per_pass, ranks))
        loss.backward()
        return loss, {
            name: each.grad.clone() for name, each in network.named_parameters() if each.grad is not None
        }

    assert len(plan_passes(network, packed, 8192, ranks)) == 1
    torch.testing.assert_close(step(packed, 8192), step(separate, 1), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("language", "precision"),
    [
        ("full", "bfloat16"),
        ("frozen", "float32"),
        ("lora", "float32"),
        ("lora", "bfloat16"),
        ("lora4", "bfloat16"),
    ],
)
def test_each_method_learns_and_saves_what_it_trained(
    plotllm_command, finetune, losses, tiny_folder, tmp_path, language, precision
):
    changes = (
        f"language={language}",
        f"precision={precision}",
        "optimiser.rate=1e-2",
        "gradient_checkpointing=true",
    )
    status, out, _ = plotllm_command(*finetune(tmp_path, *changes, "epochs=3"))
    assert status == 0 and out.strip() == str(tmp_path / "finetune/model")
    curve = losses(tmp_path / "finetune")
    assert sum(curve[-3:]) < sum(curve[:3])
    before, after = load_file(tiny_folder / "model.safetensors"), weights(tmp_path)
    changed = {name for name in before if not torch.allclose(before[name], after[name], rtol=0.01, atol=1e-4)}
    assert before.keys() == after.keys() and not any(name.startswith("encoder.") for name in changed)
    assert {"block.markers", "llm.model.embed_tokens.weight"} <= changed
    assert ("llm.model.layers.0.mlp.up_proj.weight" in changed) == (language != "frozen")
    assert ("llm.model.norm.weight" in changed) == (language == "full")
    if (
        precision == "float32"
    ):  # merging the adapters changes nothing: a run that barely moves scores the same
        still = f"start={tmp_path}/finetune/model", "optimiser.rate=1e-12", "epochs=0.01"
        plotllm_command(*finetune(tmp_path / "again", *still))
        scores = [read(run / "finetune/scores.json") for run in (tmp_path, tmp_path / "again")]
        assert scores[0] == pytest.approx(scores[1], abs=1e-3) and "jaccard" in scores[0]


@pytest.mark.parametrize("language", ["full", "lora"])
def test_two_ranks_shard_the_weights_and_train_as_one(plotllm_command, finetune, losses, tmp_path, language):
    changes = f"language={language}", "tokens_per_pass=400", "checkpoint_minutes=0"
    plotllm_command(*finetune(tmp_path / "one", *changes))
    torchrun(tmp_path, *finetune(tmp_path / "two", *changes), module="training.interrupted_ranks")
    assert losses(tmp_path / "two/finetune") == pytest.approx(losses(tmp_path / "one/finetune"), abs=1e-4)
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=2e-4, rtol=0)
    halves = [load_file(file) for file in sorted(tmp_path.glob("kept/step-*/rank-*.safetensors"))]
    name = next(name for name in halves[0] if name.startswith("value/llm.model.layers.0.mlp.up_proj"))
    rows = 48 if language == "full" else 16
    assert [len(half[name]) for half in halves] == [rows // 2] * 2 and not torch.equal(
        halves[0][name], halves[1][name]
    )


def test_a_killed_run_resumes_to_the_same_weights(plotllm_command, finetune, losses, tmp_path):
    changes = "checkpoint_minutes=0", "epochs=6", "optimiser.muon=true"
    plotllm_command(*finetune(tmp_path / "whole", *changes))
    kill_when(
        (tmp_path / "killed/finetune/checkpoints/step-4").exists, *finetune(tmp_path / "killed", *changes)
    )
    time.sleep(1)  # TensorBoard orders a run's files by the second in which they began
    status, _, err = plotllm_command(*finetune(tmp_path / "killed", *changes, "optimiser.rate=0.1"))
    assert status == 2 and "other optimiser" in err
    status, _, err = plotllm_command(*finetune(tmp_path / "killed", *changes))
    assert status == 0 and "resuming after step" in err
    torch.testing.assert_close(weights(tmp_path / "killed"), weights(tmp_path / "whole"), atol=1e-5, rtol=0)
    assert losses(tmp_path / "killed/finetune") == pytest.approx(
        losses(tmp_path / "whole/finetune"), abs=1e-5
    )
    assert "already trained" in plotllm_command(*finetune(tmp_path / "killed", *changes))[2]


def test_a_run_that_is_being_written_is_refused(plotllm_command, finetune, tmp_path):
    with locked(tmp_path / "finetune"):
        status, _, err = plotllm_command(*finetune(tmp_path))
    assert status == 2 and "another plotllm command is writing" in err


def test_a_non_finite_loss_stops_the_run(plotllm_command, finetune, tmp_path):
    status, _, err = plotllm_command(*finetune(tmp_path, "optimiser.rate=1e30", "checkpoint_minutes=0"))
    assert status == 2 and "training stopped" in err and not (tmp_path / "finetune/model").exists()
    (saved,) = tmp_path.glob("finetune/checkpoints/step-*/*.safetensors")
    assert all(tensor.isfinite().all() for tensor in load_file(saved).values())


def test_missing_objects_are_listed_or_counted(plotllm_command, finetune, questions, tmp_path):
    data = shutil.copytree(questions, tmp_path / "data")
    extra = [dialogue("gone", "Q", "A"), dialogue("lost", "Q", "A"), dialogue("chair0", "Q", "long " * 200)]
    write(data / "train_pairs.json", read(data / "train_pairs.json") + extra)
    status, _, err = plotllm_command(*finetune(tmp_path), "--data", data)
    assert status == 2 and "2 objects are not in" in err and "gone; lost" in err
    status, _, err = plotllm_command(
        *finetune(tmp_path, "data.skip_missing=true", "data.exclude=['lost']"), "--data", data
    )
    assert status == 0 and "1 excluded, 1 cut at the context" in err and "leaves out 1 of" in err


def test_any_transformers_model_can_be_the_language_model(plotllm_command, finetune, tiny_folder, tmp_path):
    vocabulary = byte_vocabulary()
    language_model("qwen2", vocabulary.size).save_pretrained(tmp_path / "qwen")
    (tmp_path / "qwen/tokenizer.json").write_bytes(vocabulary.data)
    save_encoder(plotllm.load(tiny_folder, "cpu").network.encoder, tmp_path / "encoder")
    changes = f"start={tmp_path}/encoder", f"language_model={tmp_path}/qwen", "language=lora", "model.k=6"
    assert plotllm_command(*finetune(tmp_path, *changes, "model.projector_widths=[8]"))[0] == 0
    assert (
        json.loads((tmp_path / "finetune/model/plotllm.json").read_text())["language_model"]["model_type"]
        == "qwen2"
    )
    assert plotllm.load(tmp_path / "finetune/model").open(blob()).ask("What?", 3).token_ids


def test_schedules():
    def rates(schedule):
        return [
            OptimiserSettings(rate=2, schedule=schedule, warmup=0.2).rate_at(step, 20)
            for step in (1, 3, 12, 16)
        ]

    assert rates("cosine") == pytest.approx([1, 2, 1, 1 - 0.5**0.5])
    assert rates("deepspeed") == pytest.approx([1, 2, 1, 0.5])
