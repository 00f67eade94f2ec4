"""Training the mask head: with a new model, on a frozen released one, and on a user's meshes."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from miniature import ENCODER, language_model
from small_data import write_part_shards
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import plotllm
from plotllm.data.built_shapes import built_shapes
from plotllm.data.corpus import Naming
from plotllm.data.labelled import read_part_shards
from plotllm.examples import mug
from plotllm.geometry.cloud import Cloud
from plotllm.geometry.patches import make_patches
from plotllm.model.config import MaskConfig, ModelConfig
from plotllm.model.mask_head import MaskHead
from plotllm.training.mask_losses import NamingBatch
from plotllm.training.pretraining import level_turn, turned_naming
from plotllm.training.run import train
from plotllm.training.synthetic.learnt_tokens import open_texts
from plotllm.training.synthetic.part_phrases import WAYS

SMALL_ENCODER = [f"encoder.{key}={value}" for key, value in ENCODER.items()]
SMALL_ENCODER += ["patches_per_step=256", "validations=1", "built=1", "precision=float32"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_part_shards(tmp_path_factory.mktemp("data") / "parts").parent


@pytest.fixture(scope="module")
def instruct(tmp_path_factory):
    """A language model in the layout of SmolLM2."""
    folder, pieces = tmp_path_factory.mktemp("instruct"), Tokenizer(models.BPE())
    pieces.pre_tokenizer, pieces.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    options = {"special_tokens": ["<|im_start|>", "<|im_end|>"], "show_progress": False}
    trainer = trainers.BpeTrainer(
        vocab_size=1500, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options
    )
    pieces.train_from_iterator([str(dict(WAYS)), str(dict(WAYS)).upper()], trainer)
    pieces.save(str(folder / "tokenizer.json"))
    torch.manual_seed(0)
    language_model("qwen2", pieces.get_vocab_size()).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def trained(data, instruct):
    changes = [f"bundled_encoder:{each}" for each in (*SMALL_ENCODER, "steps=24")]
    stage = ["data.generated.views=8", "data.generated.built=1", "epochs=2", "batch=48", "precision=float32"]
    language = [f"language_model.{each}" for each in (f"source={instruct}", "layers=1", "vocabulary=900")]
    changes += [f"bundled_dialogues:{each}" for each in (*stage, *language)] + stage
    return train("bundled", data, data / "runs", changes, "cpu")


def test_the_bundled_recipes_learn_from_part_labels(trained, data, losses):
    for name in ("bundled_encoder", "bundled_dialogues"):
        curve = losses(data / "runs" / name)
        assert np.mean(curve[-3:]) < np.mean(curve[:3])
    model, shipped = plotllm.load(trained), plotllm.load("bundled")
    learnt = {"encoder": True, "masks": {"names", "categories"}}
    assert model.config.model_dump(exclude=learnt) == shipped.config.model_dump(exclude=learnt)
    assert model.network.llm.config.num_hidden_layers == 1 and model.network.llm.config.vocab_size < 1200


def test_a_trimmed_vocabulary_spells_any_text(trained):
    tokenizer, text = plotllm.load(trained).network.text.tokenizer, "ZEBRA crossing, naïve 椅子 #42"
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_workers_change_nothing_but_speed(data, tmp_path, losses):
    for workers in (0, 2):
        train(
            "bundled_encoder",
            data,
            tmp_path / str(workers),
            [*SMALL_ENCODER, "steps=9", f"workers={workers}"],
            "cpu",
        )
    assert losses(tmp_path / "0/bundled_encoder") == losses(tmp_path / "2/bundled_encoder")


def test_a_runs_record_serves_as_its_recipe(trained, data, plotllm_command):
    status, _, err = plotllm_command("train", "bundled", "--data", data, "--out", data / "runs")
    assert status == 2 and "run.json as the recipe" in err
    assert train(str(data / "runs/bundled/run.json"), data, data / "runs", device="cpu") == trained


def test_a_run_that_predates_a_nested_setting_goes_on(data, tmp_path):
    changes = [*SMALL_ENCODER, "steps=2", "optimiser.clip=1.0"]
    folder = train("bundled_encoder", data, tmp_path, changes, "cpu")
    record = json.loads((folder.parent / "run.json").read_text())
    del record["optimiser"]["clip"]
    (folder.parent / "run.json").write_text(json.dumps(record))
    assert train("bundled_encoder", data, tmp_path, changes, "cpu") == folder


def test_a_head_on_a_frozen_checkpoint_leaves_its_answers_alone(checkpoint, data, tmp_path):
    changes = [f"start={checkpoint('full')}", "data.generated.views=3", "epochs=2", "batch=12", "workers=1"]
    folder = train("masks", data / "parts", tmp_path, [*changes, "validations=1"], "cpu")
    before, after = (plotllm.load(each, "cpu", "float32") for each in (checkpoint("full"), folder))
    old, new = before.network.state_dict(), after.network.state_dict()
    assert all(torch.equal(value, new[name]) for name, value in old.items())
    assert all(name.startswith("masks.") for name in new.keys() - old.keys())

    cloud = read_part_shards(data / "parts", "val")[0].cloud
    plain, finer = before.open(cloud), after.open(cloud)
    assert finer.find("the leg").slots == plain.find("the leg").slots and not finer.unsure
    name = finer.selector.finder.names[0]
    (fine,) = finer.refined([finer.select(range(16), name)])
    assert fine.mask.any() and len(np.unique(fine.scores)) > 512


def test_the_head_stays_under_a_million_parameters_at_the_released_size():
    head = MaskHead(384, 4096, plotllm.load("bundled").config.masks)
    assert sum(each.numel() for each in head.parameters()) < 1e6


def test_meshes_teach_new_names_and_keep_the_known_ones(trained, tmp_path):
    scene = mug()
    scene.graph.update("gizmo", geometry="handle")
    scene.graph.transforms.remove_node("handle")
    (tmp_path / "meshes/Beaker").mkdir(parents=True)
    for name in ("one", "two", "three"):
        scene.export(tmp_path / f"meshes/Beaker/{name}.glb")
    changes = [
        f"start={trained}",
        "data.generated.views=4",
        "epochs=1",
        "optimiser.rate=1e-9",
        "validations=1",
    ]
    old = plotllm.load(trained).network.masks
    new = plotllm.load(train("finetune_masks", tmp_path / "meshes", tmp_path, changes, "cpu")).network.masks
    assert json.loads((tmp_path / "finetune_masks/scores.json").read_text())  # of the mesh that is held out
    assert new.segmenter.config.names == (*old.segmenter.config.names, "gizmo")
    assert new.segmenter.config.categories[-1] == "beaker"
    torch.testing.assert_close(new.segmenter.names.weight[:-1], old.segmenter.names.weight)
    torch.testing.assert_close(new.segmenter.categories.weight[-1], old.segmenter.categories.weight[-1])
    torch.testing.assert_close(new.reader[2].weight[-20:], old.reader[2].weight[-20:])


def test_a_head_needs_part_labels(plotllm_command, finetune, tmp_path):
    status, _, err = plotllm_command(*finetune(tmp_path, "only_masks=true"))
    assert status == 2 and "open_wordings" in err


def test_a_cooldown_ends_a_run_early(data, tmp_path, losses):
    train("bundled_encoder", data, tmp_path, [*SMALL_ENCODER, "steps=100", "cooldown=[2, 6]"], "cpu")
    assert len(losses(tmp_path / "bundled_encoder")) == 6


def test_the_trimmed_vocabulary_is_the_same_in_every_process(data):
    words = " ".join(open_texts(read_part_shards(data / "parts", "train"), ModelConfig())).split()
    assert "sit" in words and not {"lambda", "defaultdict"} & set(words)


@pytest.mark.parametrize("number", range(8))
def test_turning_a_batch_equals_making_it_from_the_turned_shape(number):
    shape, turn = built_shapes(1, seed=0)[0], level_turn(number)
    patches, config = make_patches(shape.cloud), MaskConfig(names=shape.names)
    moved = replace(shape, cloud=Cloud(shape.cloud.xyz @ turn.numpy().T))
    first, second = (
        NamingBatch.of([Naming.of(*pair, config, np.random.default_rng(0))])
        for pair in ((shape, patches), (moved, replace(patches, xyz=patches.xyz @ turn.numpy().T)))
    )
    torch.testing.assert_close(turned_naming(first, turn), second, atol=1e-4, rtol=0)


def test_training_on_slot_answers_drops_the_head_and_says_so(
    trained, named_meshes, plotllm_command, tmp_path
):
    assert plotllm_command("build-qa", named_meshes, "--model", trained, "--out", tmp_path / "qa")[0] == 0
    changes = ["--set", f"start={trained}", "--set", "epochs=1", "--set", "validations=1"]
    status, _, err = plotllm_command(
        "train", "finetune", "--data", tmp_path / "qa", "--out", tmp_path, *changes
    )
    config = plotllm.load(tmp_path / "finetune/model").config
    assert status == 0 and "loses its mask head" in err
    assert config.masks is None and config.prompts.find == ModelConfig().prompts.find
