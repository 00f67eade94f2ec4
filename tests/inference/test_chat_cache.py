import pytest
from miniature import blob, tiny_model


@pytest.fixture
def watched():
    """An object, and the number of tokens in each pass over it."""
    model, lengths = tiny_model(pointer_width=8), []
    model.network.llm.base_model.register_forward_pre_hook(
        lambda _, __, inputs: lengths.append(inputs["inputs_embeds"].shape[1]), with_kwargs=True
    )
    return model.open(blob()), lengths


def test_a_turn_does_not_read_the_earlier_ones_again(watched):
    opened, lengths = watched
    chat = opened.chat()
    chat.ask("x" * 150, 4)
    lengths.clear()
    chat.ask("And?", 4)
    assert sum(lengths) < 50


def test_each_turn_is_what_a_new_chat_with_that_history_would_say(watched):
    opened, _ = watched
    chat = opened.chat()
    edits = [
        list,
        list,
        lambda old: old[:1],
        lambda old: [("Other?", "No."), *old],
        lambda _: [],
        lambda _: [],
    ]
    for edit in edits:
        chat.history = edit(chat.history)
        expected = opened.chat(chat.history).ask("What is <part_2>?", 8)
        assert chat.ask("What is <part_2>?", 8).token_ids == expected.token_ids
