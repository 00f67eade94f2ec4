"""The network that a stage starts from: existing weights, plus whatever the recipe adds."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from accelerate import init_empty_weights
from transformers import AutoModelForCausalLM, PretrainedConfig, PreTrainedModel

from plotllm.data.labelled import LabelledShape, vocabulary_of
from plotllm.devices import CPU
from plotllm.errors import ModelError, SettingError
from plotllm.model.backbone import language_config, new_language_model
from plotllm.model.checkpoints import released_layout
from plotllm.model.checkpoints.encoders import is_whole_model, load_featuriser, load_segmenter
from plotllm.model.checkpoints.loading import Checkpoint, describe
from plotllm.model.checkpoints.locating import Source
from plotllm.model.checkpoints.weights import fill, read_weights
from plotllm.model.config import MaskConfig, ModelConfig, Prompts
from plotllm.model.mask_head import MaskHead, Segmenter
from plotllm.model.network import Network
from plotllm.model.prompting import needed_tokens
from plotllm.model.tokenizer import Tokenizer, Vocabulary
from plotllm.records import read_json
from plotllm.settings import merged
from plotllm.training.loop import computes_in_bfloat16
from plotllm.training.stage_recipe import Scratch, StageRecipe, Trimmed
from plotllm.training.synthetic.learnt_tokens import learn_vocabulary, open_texts
from plotllm.training.trimming import trim, trimmed_config


def starting_dtype(recipe: StageRecipe, device: torch.device) -> torch.dtype:
    """A language model that trains is kept in float32."""
    is_half = computes_in_bfloat16(recipe, device) and recipe.language != "full"
    return torch.bfloat16 if is_half else torch.float32


def starting_language_config(recipe: StageRecipe, start: Source | None) -> PretrainedConfig:
    """Describe the language model without fetching weights. `start` is None for an encoder still to come."""
    wanted = recipe.language_model
    if start is not None and is_whole_model(start):
        return describe(start, group_patches=False)[1]
    if isinstance(wanted, Scratch):
        return _scratch_config(wanted, wanted.vocabulary)
    if isinstance(wanted, Trimmed):
        return trimmed_config(_stored_config(Source.find(wanted.source)), wanted, wanted.vocabulary)
    return _init_config(start) if wanted is None else _stored_config(Source.find(wanted))


def starting_network(
    recipe: StageRecipe, source: Source, dtype: torch.dtype, shapes: Callable[[], Sequence[LabelledShape]]
) -> Network:
    """Build it on the CPU. New weights depend on the recipe's seed alone, so every rank gets the same."""
    torch.manual_seed(recipe.seed)
    earlier = Checkpoint(source).load(CPU, dtype) if is_whole_model(source) else None
    encoder = earlier.encoder if earlier else load_featuriser(source, CPU).encoder
    base = earlier.config if earlier else ModelConfig(encoder=encoder.config)
    segmenter = earlier.masks.segmenter if earlier and earlier.masks else load_segmenter(source)
    config = ModelConfig.parse(merged(base.model_dump(), recipe.model), "the recipe's model")
    masks = _mask_config(recipe, config, segmenter, shapes)
    if masks is None and config.masks is not None and "find" not in recipe.model.get("prompts", {}):
        # `find` becomes a question to the language model, so it must be worded as the training rows are.
        config = config.model_copy(
            update={"prompts": config.prompts.model_copy(update={"find": Prompts().find})}
        )
    config = config.model_copy(update={"masks": masks})
    if config.encoder != encoder.config:
        raise SettingError(f"model.encoder cannot differ from that of {source.name}")

    if earlier:
        llm, tokenizer = earlier.llm, earlier.text.tokenizer
    else:
        llm, vocabulary = _language_model(recipe.language_model, source, dtype, config, shapes)
        tokenizer = Tokenizer(vocabulary, {})
    tokenizer = _add_tokens(
        llm, tokenizer, needed_tokens(config), isinstance(recipe.language_model, Scratch) and not earlier
    )
    network = Network(config, llm, tokenizer)
    network.encoder = encoder
    if earlier:
        _carry_over(earlier, network, source.name)
    if network.masks is not None and segmenter is not None:
        _carry_over_masks(network.masks, segmenter, earlier.masks if earlier else None)
    return network


def _mask_config(
    recipe: StageRecipe,
    config: ModelConfig,
    segmenter: Segmenter | None,
    shapes: Callable[[], Sequence[LabelledShape]],
) -> MaskConfig | None:
    """A head learns from part labels. Without them it is dropped: it could not follow the language model."""
    generated = recipe.data.generated
    teaches = generated is not None and generated.open_wordings
    if (recipe.only_masks or "masks" in recipe.model) and not (teaches and config.masks):
        raise SettingError("a mask head needs a [model.masks] table, and data.generated with open_wordings")
    if config.masks is None or not teaches:
        return None
    if segmenter is None and not recipe.segmenter:
        raise SettingError("the start has no trained segmenter, so the recipe needs segmenter = true")
    known = segmenter.config if segmenter else MaskConfig(width=config.masks.width)
    seen = vocabulary_of(shapes()) if recipe.segmenter else {"names": (), "categories": ()}
    grown = {key: tuple(dict.fromkeys((*getattr(known, key), *new))) for key, new in seen.items()}
    return config.masks.model_copy(update={**grown, "width": known.width})


@torch.no_grad()
def _carry_over_masks(head: MaskHead, segmenter: Segmenter, earlier: MaskHead | None) -> None:
    """New names and categories come after the known ones, and start fresh."""
    state = segmenter.state_dict(prefix="segmenter.") if earlier is None else earlier.state_dict()
    for key, value in state.items():
        new = head.get_parameter(key)
        # The category head ends with "none of them", and the reader with places and colours.
        known = len(segmenter.config.categories if "categories" in key else segmenter.config.names)
        new[:known], rest = value[:known], value[known:]
        new[len(new) - len(rest) :] = rest


def _language_model(
    wanted: str | Scratch | Trimmed | None,
    start: Source,
    dtype: torch.dtype,
    config: ModelConfig,
    shapes: Callable[[], Sequence[LabelledShape]],
) -> tuple[PreTrainedModel, Vocabulary]:
    if isinstance(wanted, Scratch):
        vocabulary = learn_vocabulary(shapes(), config, wanted.vocabulary)
        return new_language_model(_scratch_config(wanted, vocabulary.size)), vocabulary
    if isinstance(wanted, Trimmed):
        return trim(*_pretrained(Source.find(wanted.source), dtype), wanted, open_texts(shapes(), config))
    if wanted is not None:
        return _pretrained(Source.find(wanted), dtype)
    with init_empty_weights(include_buffers=False):
        llm = new_language_model(_init_config(start))
    fill(llm, read_weights(start.weights_folder()), start.name, lambda _, value: value.to(dtype))
    return llm, Vocabulary.read(start.folder / "tokenizer.model")


def _scratch_config(wanted: Scratch, rows: int) -> PretrainedConfig:
    return language_config({**wanted.config, "vocab_size": rows, "bos_token_id": 0, "eos_token_id": 1})


def _stored_config(source: Source) -> PretrainedConfig:
    return language_config(read_json(source.folder / "config.json"))


def _init_config(start: Source | None) -> PretrainedConfig:
    """That of PointLLM's `init` checkpoint."""
    if start is None or not (start.folder / "config.json").exists():
        name = start.name if start else "the start"
        raise SettingError(f"{name} is only an encoder, so the recipe needs a language_model")
    return released_layout.read_llama_config(read_json(start.folder / "config.json"))


def _pretrained(source: Source, dtype: torch.dtype) -> tuple[PreTrainedModel, Vocabulary]:
    config = _stored_config(source)
    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            source.weights_folder(),
            config=config,
            dtype=dtype,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise ModelError(f"cannot load the language model {source.name}: {error}") from error
    llm, report = loaded
    if report["missing_keys"]:
        raise ModelError(f"{source.name} lacks the tensors {', '.join(sorted(report['missing_keys'])[:5])}")
    name = "tokenizer.json" if (source.folder / "tokenizer.json").exists() else "tokenizer.model"
    return llm, Vocabulary.read(source.folder / name)


@torch.no_grad()
def _add_tokens(
    llm: PreTrainedModel, tokenizer: Tokenizer, needed: Sequence[str], untrained: bool
) -> Tokenizer:
    """In a trained model, a new token starts as the mean of the others, in both tables."""
    first = max([tokenizer.vocabulary.size - 1, *tokenizer.added.values()]) + 1
    new = {token: first + i for i, token in enumerate(each for each in needed if each not in tokenizer.added)}
    if first + len(new) > len(llm.get_input_embeddings().get_parameter("weight")):
        llm.resize_token_embeddings(first + len(new), mean_resizing=False)
    if new and not untrained:
        for table in (llm.get_input_embeddings(), llm.get_output_embeddings()):
            rows = table.get_parameter("weight")
            rows[first : first + len(new)] = rows[:first].mean(dim=0, dtype=torch.float32)
    return Tokenizer(tokenizer.vocabulary, tokenizer.added | new)


def _carry_over(earlier: Network, network: Network, name: str) -> None:
    """Keep the point side's weights. Modules that the earlier model lacks start fresh."""
    state = {
        key: value for key, value in earlier.state_dict().items() if key.startswith(("block.", "pointer."))
    }
    for key, value in network.state_dict().items():
        if key in state and state[key].shape != value.shape:
            raise SettingError(f"the recipe changes the shape of {key}, which {name} has already trained")
    network.load_state_dict(state, strict=False)
