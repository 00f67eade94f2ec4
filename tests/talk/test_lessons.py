"""What the language model is taught, and that its examination is something else."""

import json
import re
import tomllib
from random import Random

import numpy as np

import plotllm
from plotllm import examples
from plotllm.data.part_meshes import read_part_meshes
from plotllm.evaluation.caption_scores import Scoring
from plotllm.evaluation.conversation import QUESTIONS, evaluate_chat
from plotllm.evaluation.evaluate import Options
from plotllm.evaluation.mesh_questions import evaluate_on_meshes
from plotllm.inference import script
from plotllm.parts.vocabulary import Lexicon
from plotllm.training.run import train
from plotllm.training.synthetic.part_phrases import FORMS
from plotllm.training.synthetic.question_bank import TEMPLATES, agreeing, expansions
from plotllm.training.synthetic.tool_dialogues import OBJECTS, ONE, SELECTION, SEVERAL, ToolWriter


def plain(text):
    return " ".join(re.findall(r"\{\w+}|[\w']+", text.lower()))


def test_no_examined_wording_is_a_taught_template():
    part = (
        rf"(?:(?:the |its |a |any )?thing|{plain(ONE).replace(' ', '|')}|them|{SEVERAL}|{SELECTION.lower()}|"
    )
    part += r"th(?:is|at) \w+|the other one)"
    blanks = {blank: f"(?:{agreeing(False)[blank]}|{agreeing(True)[blank]})" for blank in agreeing(True)}
    blanks |= dict.fromkeys(["x", "y", "r", "n", "ns", "a", "b"], part) | {"o": f"(?:it|this|{OBJECTS})"}
    taught = {plain(each) for lines in TEMPLATES.values() for line in lines for each in expansions(line)}
    taught |= {plain(each) for each in FORMS["does_question"] + FORMS["you_question"]}
    examined = [
        each for wordings in tomllib.loads(QUESTIONS.read_text("utf-8")).values() for each in wordings
    ]
    asked = {re.sub(r"\{\w+}", "thing", plain(each)) for each in [*examined, "Where is the {n}?"]}
    repeated = set()
    for template in taught:
        fixed = set(re.sub(r"\{\w+}", "", template).split())
        for question in (each for each in asked if fixed <= set(each.split())):
            if re.fullmatch(
                re.sub(r"\{(\w+)}", lambda blank: blanks.get(blank[1], r"\w+"), template), question
            ):
                repeated.add(question)
    assert len(taught) > 10_000 and len(examined) > 70 and repeated == {"where is the thing"}


def test_every_taught_call_is_one_that_the_model_is_allowed_to_write():
    writer = ToolWriter(Lexicon.built_in(), Random(0))
    for lesson in (writer.question() for _ in range(1500)):
        for verb, parts in script.read_calls(lesson.wanted):
            assert verb in script.VERBS and "{" not in lesson.given
            assert set(" ".join(parts).split()) <= {*lesson.given.split(), *script.POINTERS}


def test_the_recipe_makes_a_model_that_loads(talking, tmp_path):
    folder = train(
        "talk", tmp_path, tmp_path, ["steps=2", "rows=1", "first_layer=29", "validations=1"], "cpu"
    )
    trained = plotllm.load(folder, "cpu")
    assert trained.fingerprint() != talking.fingerprint() and trained.talker.plan("how many legs").calls


def test_the_examination_marks_answers_by_the_labels(talking, tmp_path):
    examples.chair().export(tmp_path / "chair.glb")
    scores, answers = evaluate_chat(talking, read_part_meshes(tmp_path))
    assert scores["Locating"]["mean"] == 1 and {"Counting", "Follow-ups"} <= scores.keys()
    for answer in (each for each in answers if each["kind"] == "Counting"):
        assert answer["right"] == ("4 legs" in answer["text"] or "I count 1 " in answer["text"])
    assert np.mean([each["right"] for each in answers]) > 0.7


def test_the_papers_two_directions_run_on_labelled_meshes(talking, tmp_path):
    examples.chair().export(tmp_path / "chair.glb")
    chair = read_part_meshes(tmp_path)[0].read()
    np.save(tmp_path / "chair.npy", chair.parts.astype(np.uint8))
    entry = {"id": "chair", "file": "chair.glb", "category": "chair", "parts": chair.names, "split": "val"}
    (tmp_path / "index.json").write_text(json.dumps([entry]))
    evaluate_on_meshes(talking, tmp_path, tmp_path / "scores", Options(), Scoring(["rouge"]))
    (file,) = (tmp_path / "scores").glob("eval_c2s*.json")
    rows = json.loads(file.read_text())["results"]
    assert len(rows) > 1 and all(row["jaccard_tokens"] > 0.6 for row in rows)
