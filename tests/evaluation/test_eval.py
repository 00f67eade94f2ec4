import shutil
from statistics import fmean, stdev

import numpy as np
import pytest
from miniature import blob, tiny_model
from processes import kill_when, torchrun
from small_data import dialogue, read, write, write_partverse

import plotllm
from plotllm.atomic import locked
from plotllm.data.annotations import read_rows
from plotllm.data.features import open_features
from plotllm.engines.decoding import Decoding
from plotllm.engines.pytorch import TorchEngine
from plotllm.engines.respondent import Respondent
from plotllm.evaluation.slot_scores import ALL_SLOTS, GOLD

C2S = "eval_c2s_partverse_caption2slots_pred.json"
S2C = "eval_s2c_partverse_slots2caption_pred_run{}.json"


def results(folder):
    return {each["benchmark_name"]: each for each in read(folder / "evaluation.json")["results"]}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("*.*")}


def stamps(folder):
    return {file: file.stat().st_mtime_ns for file in folder.glob("cache/answers/*.json")}


def test_a_built_set_gives_every_table_and_file(succeed, quick, built, tiny_folder, tmp_path):
    shown = succeed(*quick(tmp_path, "--probe", "--runs", 3))
    for words in (
        "All slots",
        "Partition oracle",
        "Paper: full",
        "labels permuted",
        "Names the part",
        "other (",
    ):
        assert words in shown
    assert "do not compare" in shown and "cut at the token limit" in shown

    network, rows = plotllm.load(tiny_folder, "cpu").network, read_rows(built / "eval_c2s.json")
    features, written = open_features(built / "features", network.featuriser), read(tmp_path / C2S)
    for row, line in zip(rows, written["results"], strict=True):
        alone = Respondent(TorchEngine(network), features[row.object_id])
        [tokens] = alone.answers([alone.request(row.turns[:1], Decoding(12))])
        assert (line["object_id"], line["gold"]) == (row.object_id, row.turns[1])
        assert line["prediction"] == network.text.tokenizer.decode(tokens)
    assert written["summary"]["num_geometric_iou_samples"] == len(rows)

    c2s = results(tmp_path)["c2s"]
    assert c2s["yardsticks"][ALL_SLOTS]["jaccard"] == [[len(row.meta["bcp_group_ids"]) / 6 for row in rows]]
    assert c2s["yardsticks"][GOLD]["mesh_iou"][0] == pytest.approx([row.meta["union_iou"] for row in rows])

    runs = [read(tmp_path / S2C.format(run))["results"] for run in (1, 2, 3)]
    answers = [line["prediction"] for run in runs for line in run]
    assert len(set(answers)) > 0.9 * len(answers), "twin objects and other runs must sample their own"


def test_scores_are_those_of_the_answers(succeed, two_sources, tmp_path):
    """The bundled model answers with slots and names, which random weights do not."""
    succeed("build-qa", two_sources, "--out", tmp_path / "qa")
    succeed("eval", tmp_path / "qa", "--out", out := tmp_path / "out", "--metrics", "rouge", "--probe")
    summary, (c2s, s2c) = read(out / "evaluation.json")["summary"], results(out).values()

    lines = read(out / C2S)["results"]
    overlaps = []
    for line in lines:
        gold, predicted = (
            {k for k in range(16) if f"<part_{k}>" in line[key]} for key in ("gold", "prediction")
        )
        overlaps.append(len(gold & predicted) / len(gold | predicted))
    assert [line["jaccard_tokens"] for line in lines] == overlaps
    assert summary["c2s"]["jaccard"]["mean"] == pytest.approx(fmean(overlaps)) and fmean(overlaps) > 0
    # Its pointer follows the labels, so the probe must hurt only against the gold that was not permuted.
    permuted, followed = (fmean(each["jaccard"][0]) for each in c2s["probes"].values())
    assert permuted < followed

    means = [read(out / S2C.format(run))["summary"]["mean_word_f1"] for run in range(1, 6)]
    assert summary["s2c"]["word_f1"]["mean"] == pytest.approx(fmean(means))
    assert summary["s2c"]["word_f1"]["deviation"] == pytest.approx(stdev(means))
    named = [
        item["gold"][4:-1] in answer.lower()
        for answers, scores in zip(s2c["answers"], s2c["scores"]["names_part"], strict=True)
        for item, answer, score in zip(s2c["items"], answers, scores, strict=True)
        if score
    ]
    assert named and all(named)


def test_a_kill_and_two_ranks_change_nothing(succeed, quick, tmp_path):
    longer = ("--max-new-tokens", 48, "--probe")
    shown = succeed(*quick(tmp_path / "whole", *longer))
    kill_when(lambda: stamps(tmp_path / "killed"), *quick(tmp_path / "killed", *longer))
    before = stamps(tmp_path / "killed")
    assert 0 < len(before) < len(stamps(tmp_path / "whole"))
    assert torchrun(*quick(tmp_path / "killed", *longer)) == shown
    assert before.items() <= stamps(tmp_path / "killed").items()
    assert contents(tmp_path / "killed") == contents(tmp_path / "whole")


def test_other_settings_are_never_reused(succeed, refuse, quick, built, tmp_path):
    succeed(*quick(out := tmp_path / "out"))
    before = contents(out), stamps(out)
    tiny_model(seed=1).save(tmp_path / "other")
    edited = shutil.copytree(built, tmp_path / "edited")
    write(edited / "eval_c2s.json", read(built / "eval_c2s.json")[1:])
    assert "other seed" in refuse(*quick(out, "--seed", 1))
    assert "other max_new_tokens" in refuse(*quick(out, "--max-new-tokens", 5))
    assert "other weights" in refuse(*quick(out, "--model", tmp_path / "other"))
    assert "other questions" in refuse(*quick(out, data=edited))
    assert "something other" in refuse(*quick(edited))
    with locked(out):
        assert "another plotllm command" in refuse(*quick(out))
    assert (contents(out), stamps(out)) == before

    assert "ROUGE-L" in succeed(*quick(out, "--metrics", "rouge"))
    assert stamps(out) == before[1]
    succeed(*quick(tmp_path / "seeded", "--seed", 1))
    old, new = results(out), results(tmp_path / "seeded")
    assert old["c2s"]["answers"] == new["c2s"]["answers"] and old["s2c"]["answers"] != new["s2c"]["answers"]


def test_the_default_folder_depends_on_the_settings(succeed, built, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in (0, 1, 0):
        shown = succeed("eval", built, "--model", tiny_folder, "--only", "c2s", "--limit", 1, "--seed", seed)
    assert len(list(tmp_path.glob("runs/evaluation/*/report.html"))) == 2
    assert "--limit leaves" in shown and "about 1 objects" in shown


def test_objaverse_and_grin_in_one_folder(succeed, refuse, quick, tmp_path):
    data, clouds = tmp_path / "data", tmp_path / "data/objaverse_data"
    rows = [dialogue(name, "Ignored?", f"A {name}.") for name in ("a", "b")]
    write(data / "anno_data/PointLLM_brief_description_val_200_GT.json", rows)
    grin = {
        "id": "0c_1f3_4",
        "conversations": dialogue("", "Each part?", "An oak <p>seat</p>[SEG].")["conversations"],
    }
    write(data / "valid_multiple_parts.json", [grin])
    assert "--features" in refuse(*quick(tmp_path / "out", data=data))
    clouds.mkdir()
    for seed, name in enumerate(("a", "0c_1f3_4")):
        np.save(clouds / f"{name}_8192.npy", blob(seed))
    assert "1 objects are not in" in refuse(*quick(tmp_path / "out", data=data))
    assert not (tmp_path / "out").exists()

    np.save(clouds / "b_8192.npy", blob(2))
    shown = succeed(*quick(tmp_path / "out", data=data))
    assert "3.94" in shown and "9.32" in shown  # the paper's BLEU-1 and BLEU-4
    captions = read(
        tmp_path / "out/PointLLM_brief_description_val_200_GT_Objaverse_captioning_prompt2_run2.json"
    )
    assert captions["prompt"] == "Caption this 3D model in detail."
    assert [list(row) for row in captions["results"]] == [["object_id", "ground_truth", "model_output"]] * 2
    [row] = read(tmp_path / "out/valid_multiple_parts_compat_papgd_pred_run1.json")["results"]
    assert (row["ground_truth"], row["human_prompt"]) == ("An oak seat.", "Each part?")

    np.save(clouds / "b_8192.npy", blob(3))
    before = results(tmp_path / "out")["objaverse"]["answers"][0]
    succeed(*quick(tmp_path / "out", data=data))
    after = results(tmp_path / "out")["objaverse"]["answers"][0]
    assert after[0] == before[0] and after[1] != before[1], "a changed cloud must be asked about again"


def test_mesh_miou_is_refitted_where_no_counts_are_stored(succeed, refuse, quick, tiny_folder, tmp_path):
    write_partverse(tmp_path)
    raw, clouds, qa = tmp_path / "partverse", tmp_path / "objaverse_data", tmp_path / "qa"
    succeed("build-qa", raw, "--clouds", clouds, "--model", tiny_folder, "--out", qa, "--held-out", 3)
    succeed(*quick(tmp_path / "stored", data=qa))
    assert "names_part" not in results(tmp_path / "stored")["s2c"]["scores"]
    (qa / "questions.json").unlink()
    assert "give --partverse" in succeed(*quick(tmp_path / "out", data=qa))
    meshes = ("--partverse", raw, "--clouds", clouds)
    assert "approximates" in succeed(*quick(tmp_path / "out", *meshes, data=qa))
    assert results(tmp_path / "out")["c2s"]["yardsticks"] == results(tmp_path / "stored")["c2s"]["yardsticks"]
    shutil.rmtree(raw / "anno_infos" / read(qa / "heldout_object_ids.json")[0])
    assert "lack a PartVerse mesh" in refuse(*quick(tmp_path / "out", *meshes, data=qa))


def test_small_parts_leave_mesh_miou_with_a_note(succeed, quick, built, tmp_path):
    data = shutil.copytree(built, tmp_path / "data")
    rows = read(data / "eval_c2s.json")
    rows[0]["meta"]["semantic_part_id"] = 99
    write(data / "eval_c2s.json", rows)
    assert f"50 points: 1 of the {len(rows)}" in succeed(*quick(tmp_path / "out", "--only", "c2s", data=data))
    scores = results(tmp_path / "out")["c2s"]["scores"]
    assert scores["mesh_iou"][0][0] is None and None not in scores["jaccard"][0]


def test_released_packs_and_checkpoints(succeed, refuse, quick, checkpoint, cases, tmp_path):
    data = tmp_path / "PartVerse-QA"
    packs = shutil.copytree(cases / "packs", data / "packs_k16", copy_function=shutil.copyfile)
    rows = [
        dialogue(name, "Where?", "<part_1>", kind="partverse_caption2slots") for name in ("chair", "lamp")
    ]
    write(data / "eval_c2s.json", rows)
    command = quick(tmp_path / "out", "--model", checkpoint("full"), data=data)
    assert "2 questions" in succeed(*command)
    assert (tmp_path / "out/report.html").read_text().count("data:image/webp") == 2
    assert "no part tokens" in refuse(*quick(tmp_path / "new", "--model", checkpoint("pointllm"), data=data))
    (packs / "lamp.pack.npz").write_bytes(b"PK damaged")
    assert "cannot be read" in refuse(*command)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--only", "grin"), "it has c2s, s2c"),
        (("--only", "s2c", "--probe"), "--probe needs"),
        (("--runs", 0), "runs"),
        (("--metrics", "cider"), "among bleu"),
        (("--partverse", "."), "--clouds"),
        (("--judge-url", "http://127.0.0.1"), "need --judge"),
    ],
)
def test_wrong_options_are_refused_before_any_work(refuse, quick, tmp_path, options, words):
    assert words in refuse(*quick(tmp_path / "out", *options))
    assert not (tmp_path / "out").exists()


def test_wrong_data_is_refused(refuse, quick, built, tmp_path):
    out = tmp_path / "out"
    assert "eval_c2s.json" in refuse(*quick(out, data=tmp_path))
    assert "no benchmark" in refuse(
        *quick(out, data=write(tmp_path / "x.json", [dialogue("a", "?", "!", kind="x")]))
    )
    for name in ("a", "b"):
        write(tmp_path / name / "eval_c2s.json", read(built / "eval_c2s.json"))
    assert "same benchmark" in refuse(*quick(out, data=tmp_path))
