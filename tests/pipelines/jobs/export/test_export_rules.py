"""What each of export's rules does to the rows."""

from dataclasses import replace

import pytest

from odqs.core.errors import InputError
from odqs.core.records import Answer, Candidate
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe, write_recipe
from odqs.storage.shards import EPISODES
from odqs_pipelines import export, report
from odqs_pipelines.jobs.export.decisions import read_ids, with_rules
from tests.exported import (
    ASK,
    CONFIGS,
    asked,
    card_of,
    command,
    episode_of,
    episodes_of,
    ranked,
    rows_of,
    run_of,
    scored,
    tasks_in,
    turn_of,
)


def said(run, config, column):
    return [row[column][0]["content"][:2] for row in rows_of(run, config)]


def test_best_is_paired_with_every_worse_candidate_or_only_the_worst(tmp_path):
    run = run_of(tmp_path, [episode_of("t", ranked(10, 0, 10, 2))])
    assert (said(run, "dpo", "chosen"), said(run, "dpo", "rejected")) == (["Q0"] * 2, ["Q1", "Q3"])
    assert [row["label"] for row in rows_of(run, "kto")] == [True, False, False]
    export(run, overrides={"pairs.rule": "best_vs_worst"})
    assert said(run, "dpo", "rejected") == ["Q1"]
    assert export(run).pairs == 2


def test_a_saturated_run_says_so_and_gives_pairs_at_a_lower_k(tmp_path):
    run = run_of(tmp_path, [episode_of("t", ranked(25, 15))])
    no_pairs, saturated, *_ = export(run).warnings
    assert no_pairs.startswith("The run has no pairs")
    assert "small_margin" in no_pairs
    assert "Pass@5 is saturated" in saturated
    assert all("--set pairs.k=1" in warning for warning in (no_pairs, saturated))

    assert "saturated" not in str(export(run, overrides={"pairs.k": 1}).warnings)
    (pair,) = rows_of(run, "dpo")
    assert (pair["score_chosen"], pair["score_rejected"]) == pytest.approx((1, 0.6))
    assert {row["k"] for row in rows_of(run, "candidates")} == {1}
    assert "Scores are Pass@1" in card_of(run)[1]


def test_a_run_of_skipped_tasks_says_why_it_has_no_pairs(tmp_path, capsys):
    easy = replace(episode_of("t"), status="skipped", reason="student_solves", turns=())
    code, out = command(capsys, "export", run_of(tmp_path, [easy]))
    assert code == 0
    assert "no pairs" in out
    assert "set select.student_score_below to null" in out


def test_the_cap_keeps_a_tasks_widest_margins_and_spans_its_plays(tmp_path):
    plays = [episode_of("t", ranked(10 + n, 3, 0, 1), play=n) for n in range(2)]
    summary = export(run_of(tmp_path, plays), overrides={"pairs.max_per_task": 2})
    assert said(tmp_path, "dpo", "rejected") == ["Q2", "Q3"]
    assert summary.why_no_pair["over_task_cap"] == 4


def test_sft_takes_paired_turns_unless_a_least_score_is_set(tmp_path):
    run = run_of(tmp_path, [episode_of("paired", ranked(2, 0)), episode_of("tied", ranked(9, 9))])
    assert tasks_in(run, "sft") == {"paired"}
    export(run, overrides={"pairs.sft_min_score": 0.8})
    assert tasks_in(run, "sft") == {"tied"}


def test_a_student_that_rightly_holds_back_gives_an_sft_row_with_no_pair(tmp_path):
    right = Candidate(Answer("Answer: 7"), score=scored(25))
    turns = {
        "right": turn_of(right),
        "excluded": turn_of(right),
        "unsure": turn_of(replace(right, score=scored(1))),
        "placeholder": turn_of(replace(right, placeholder=True)),
        "asked": turn_of(right, asked("Why?", 25)),
    }
    episodes = [episode_of(name, turn) for name, turn in turns.items()]
    run = run_of(tmp_path, episodes, {"pairs.exclude_tasks": ["excluded"]})
    (row,) = rows_of(run, "sft")
    assert (row["task_id"], row["completion"][0]["content"]) == ("right", "Answer: 7")
    assert not export(run, overrides={"pairs.max_answer_share": 0}).rows["sft"]
    assert not export(run, accepted_only=True).rows["sft"]


def test_a_deployment_prompt_replaces_the_instruction_and_the_card_says_so(tmp_path):
    run = run_of(tmp_path, episodes_of(1))
    assert rows_of(run, "dpo")[0]["prompt"] == [{"role": "user", "content": f"A task.\n\n{ASK}"}]
    assert "not the ones that the student saw" not in card_of(run)[1]
    export(run, overrides={"pairs.instruction": "", "pairs.system": "Ask when unsure."})
    for config in ("dpo", "sft", "kto"):
        assert rows_of(run, config)[0]["prompt"] == [
            {"role": "system", "content": "Ask when unsure."},
            {"role": "user", "content": "A task."},
        ]
    assert "not the ones that the student saw" in card_of(run)[1]


def test_all_rows_of_a_task_are_in_one_split(tmp_path):
    plays = [replace(e, play=n) for n in range(2) for e in episodes_of(100)]
    run = run_of(tmp_path, plays, {"splits": {"train": 0.7, "test": 0.3}})
    test = tasks_in(run, "dpo", "test")
    assert 15 < len(test) < 45
    for config in CONFIGS:
        assert tasks_in(run, config, "test") == test
        assert not tasks_in(run, config, "train") & test


def test_excluded_tasks_are_in_no_dataset_and_are_counted(tmp_path, capsys):
    run = run_of(tmp_path / "run", episodes_of(4), {"pairs.exclude_tasks": ["t0"]})
    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbft1\r\n\r\n t2 \r\nmisspelt\r\n")
    _, out = command(capsys, "export", run, "--exclude", tmp_path / "ids.txt", "--format", "jsonl")
    assert [tasks_in(run, config) for config in CONFIGS] == [{"t3"}] * 4
    assert not any('"t1"' in path.read_text() for path in run.glob("jsonl/*"))
    assert "4: 1 played, 3 skipped" in out
    assert 'matches 1 excluded id, such as "misspelt"' in out
    assert "which left 3 episodes out" in card_of(run)[1]
    assert "misspelt" not in card_of(run)[1]
    assert len(list(EPISODES.read(Folder(run)))) == 4


def test_an_export_that_drops_the_last_ones_rules_names_them_once(tmp_path):
    run = run_of(tmp_path, episodes_of(2))
    rules = {"pairs.system": "Be brief.", "pairs.k": 1, "pairs.min_margin": 0, "splits": {"a": 1}}
    assert export(run, overrides=rules).warnings == report(run).warnings == []
    (warning,) = export(run, overrides={"pairs.k": None, "pairs.min_margin": 0.2}).warnings
    assert "values: pairs.system (was 'Be brief.'), splits (was {'a': 1.0}). To keep" in warning
    assert "pairs.min_margin (was 0.2)" in export(run).warnings[0]
    assert export(run).warnings == []


def test_a_resumed_run_warns_of_dropped_options_but_not_of_its_recipes_own_changes(tmp_path):
    folder = Folder(run_of(tmp_path, episodes_of(2)))
    export(tmp_path, overrides={"pairs.instruction": "", "pairs.k": 1})
    write_recipe(folder, with_rules(read_recipe(folder), {"pairs.k": 1, "pairs.min_margin": 0}))
    (warning,) = export(folder.url).warnings
    assert "values: pairs.instruction (was ''). To keep" in warning


def test_an_unreadable_list_of_ids_is_bad_input(tmp_path):
    with pytest.raises(InputError, match=r"ids\.txt: No such file"):
        read_ids(tmp_path / "ids.txt")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": {"score.k": 1}}, "Set pairs.k"),
        ({"overrides": {"pairs.k": 26}}, "above score.samples"),
        ({"overrides": {"pairs.margin": 0}}, "Did you mean pairs.min_margin"),
        ({"format": "csv"}, "Use one of parquet, jsonl"),
    ],
)
def test_a_wrong_option_is_refused_with_the_way_out(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        export(run_of(tmp_path, episodes_of(1)), **options)
