import shutil
from dataclasses import replace

import pytest

from odqs.core.errors import InputError, OdqsError
from odqs.core.records import Answer, Candidate, ToolCall
from odqs.storage.folder import Folder
from odqs.storage.run import Status, write_status
from odqs.storage.shards import EPISODES
from odqs_pipelines import export, merge, publish, report, status
from odqs_pipelines.jobs import merge as merging
from tests.exported import (
    CONFIGS,
    card_of,
    command,
    episode_of,
    episodes_of,
    files_of,
    load,
    ranked,
    rows_of,
    run_of,
    tasks_in,
)
from tests.stage import simulated_run


@pytest.fixture
def runs(tmp_path):
    return [run_of(tmp_path / name, episodes_of(3, name)) for name in "ab"]


def test_runs_of_two_seeds_become_one_run_that_every_job_accepts(tmp_path, capsys):
    parts, out = [], tmp_path / "merged"
    for seed in (1, 2):
        (folder := tmp_path / str(seed)).mkdir()
        parts.append(simulated_run(folder, {"seed": seed, "dialogue.turns": 1}, tasks=12))
    pairs = sum(len(rows_of(part, "dpo")) for part in parts)
    assert command(capsys, "merge", *parts, "--out", out)[0] == 0
    assert sum(load(out, "dpo", tmp_path / "cache").num_rows.values()) == pairs > 0
    assert export(out).pairs == report(out).pairs == status(out).pairs == pairs
    assert sum(publish(out, "me/both", dry_run=True).rows["dpo"].values()) == pairs
    assert (status(out).state, status(out).tasks) == ("finished", 24)


def test_a_task_under_two_ids_gets_one_id_and_one_split(tmp_path):
    first = episodes_of(40)
    second = [replace(e, task_id=f"other-{e.task_id}", turns=(ranked(9, 0),)) for e in first]
    parts = [
        run_of(tmp_path / "a", first, {"splits": {"train": 0.5, "test": 0.5}}),
        run_of(tmp_path / "b", second, {"seed": 1}),
    ]
    merge(parts, out=(out := tmp_path / "merged"))
    for config in CONFIGS:
        train, test = tasks_in(out, config, "train"), tasks_in(out, config, "test")
        assert (len(train) + len(test), test) == (40, tasks_in(parts[0], config, "test"))
    assert len({(row["task_id"], row["play"]) for row in rows_of(out, "dpo")}) == 80


def test_rounds_of_one_student_merge_and_the_card_says_so(tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"r": 8}')
    (tmp_path / "adapter_model.safetensors").write_text("weights")
    later = {"student.adapter": str(tmp_path)}
    parts = [
        run_of(tmp_path / "a", episodes_of(3, "a")),
        run_of(tmp_path / "b", episodes_of(3, "b"), later),
    ]
    assert merge(parts, out=tmp_path / "merged").tasks == 6
    assert "different adapters" in (tmp_path / "merged/README.md").read_text()


def test_plays_that_differ_only_in_a_calls_arguments_are_both_kept(tmp_path):
    def calling(city):
        call = Candidate(Answer("", (ToolCall("book", f'{{"city": "{city}"}}'),)), placeholder=True)
        turn = ranked(9, 0)
        return replace(episode_of("1"), turns=(replace(turn, candidates=(*turn.candidates, call)),))

    parts = [run_of(tmp_path / city, [calling(city)]) for city in ("Oslo", "Rome")]
    assert merge(parts, out=tmp_path / "merged").tasks == 2


def test_two_tasks_with_one_id_are_both_kept_and_told_apart(tmp_path):
    parts = [run_of(tmp_path / name, [episode_of("1", task_hash=name)]) for name in "ab"]
    merge(parts, out=tmp_path / "merged")
    assert tasks_in(tmp_path / "merged", "dpo") == {"1", "1@b"}


def test_episodes_that_two_runs_share_count_once(runs, tmp_path):
    copy = shutil.copytree(runs[0], tmp_path / "copy")
    assert merge([runs[0], copy], out=tmp_path / "twice").tasks == 3
    assert merge([tmp_path / "twice", runs[1], copy], out=tmp_path / "again").tasks == 6


def test_exclusions_follow_the_task_and_not_its_id(tmp_path):
    a = run_of(tmp_path / "a", [episode_of("1", task_hash="x"), episode_of("2", task_hash="y")])
    b = run_of(tmp_path / "b", [episode_of("1", task_hash="y"), episode_of("2", task_hash="z")])
    export(b, exclude_tasks=["1"])
    merge([a, b], out=(out := tmp_path / "merged"))
    export(out)
    assert tasks_in(out, "candidates") == {"1", "2@z"}


def test_a_task_that_one_run_excluded_and_only_another_played_stays_out(runs, tmp_path):
    export(runs[0], exclude_tasks=["b0"])
    merge(runs, out=tmp_path / "merged")
    assert tasks_in(tmp_path / "merged", "candidates") == {"a0", "a1", "a2", "b1", "b2"}


def test_pair_rules_are_the_first_runs_last_unless_set(runs, tmp_path):
    export(runs[0], overrides={"pairs.rule": "best_vs_worst"})
    assert merge(runs, out=tmp_path / "first").pairs == 6
    assert merge(runs, out=tmp_path / "set", overrides={"pairs.rule": "best_vs_rest"}).pairs == 12


def test_card_lists_each_source_with_its_licence_and_seed(tmp_path):
    hub = {"tasks.source": "openai/gsm8k", "tasks.subset": "main", "tasks.license": "mit"}
    parts = [
        run_of(tmp_path / "a", episodes_of(1, "a"), hub | {"publish.license": "mit"}),
        run_of(tmp_path / "b", episodes_of(1, "b"), {"tasks.source": "/hush/own.csv", "seed": 7}),
    ]
    merge(parts, out=tmp_path / "merged")
    metadata, text = card_of(tmp_path / "merged")
    assert "| `openai/gsm8k`, subset `main`, split `train` | `mit` | 0 |" in text
    assert "| `own.csv` | not stated | 7 |" in text
    assert not [word for word in ("hush", "seed:", "source:") if word in text]
    assert "license" not in metadata


@pytest.mark.parametrize(
    "change",
    [{"student.model": "other"}, {"ask.instruction": "Ask."}, {"score.k": 1}],
    ids=lambda change: next(iter(change)),
)
def test_runs_whose_scores_mean_different_things_are_refused(runs, tmp_path, change):
    other = run_of(tmp_path / "other", episodes_of(1), change)
    with pytest.raises(InputError, match=f"not mean the same: {next(iter(change))} was"):
        merge([*runs, other], out=tmp_path / "merged")
    assert not (tmp_path / "merged").exists()


def test_an_unfinished_run_makes_the_merge_incomplete(runs, tmp_path, capsys):
    write_status(Folder(runs[1]), Status(state="interrupted", tasks=10, done=3))
    assert command(capsys, "merge", *runs, "--out", tmp_path / "merged")[0] == 3
    assert "7 of its 13 tasks are missing" in card_of(tmp_path / "merged")[1]
    assert "The run is incomplete" in report(tmp_path / "merged").warnings[0]
    with pytest.raises(InputError, match="is unfinished"):
        publish(tmp_path / "merged", "me/both", dry_run=True)


@pytest.mark.parametrize("lost", ["episodes/*", "progress.json"])
def test_a_run_that_has_lost_a_file_is_not_complete_and_nor_is_its_merge(runs, tmp_path, lost):
    EPISODES.write(Folder(runs[1]), episodes_of(2, "c"))
    write_status(Folder(runs[1]), Status(state="finished", tasks=5, done=5))
    assert export(runs[1]).complete
    max(runs[1].glob(lost)).unlink()
    assert lost.strip("*") in export(runs[1]).why_incomplete
    assert not merge(runs, out=tmp_path / "merged").complete
    for run in (runs[1], tmp_path / "merged"):
        assert "This run is incomplete" in card_of(run)[1]
        with pytest.raises(InputError, match="--unfinished"):
            publish(run, "me/both", dry_run=True)


def test_a_run_that_reached_its_pairs_early_is_complete_and_so_is_its_merge(runs, tmp_path):
    write_status(Folder(runs[1]), Status(state="finished", tasks=10, done=3))
    assert merge(runs, out=tmp_path / "merged").complete


def test_every_runs_filter_holds_even_for_a_task_that_gets_another_id(tmp_path):
    a = run_of(tmp_path / "a", [episode_of("1", task_hash="x")])
    b = run_of(tmp_path / "b", [episode_of(n, task_hash=n) for n in "123"])
    export(a, where="task_id != '3'")
    export(b, where="task_id not in ['1', '2']")
    (b / "summary.json").unlink()
    merge([a, b], out=(out := tmp_path / "merged"))
    assert tasks_in(out, "candidates") == set()
    export(out, clear_filters=True)
    assert tasks_in(out, "candidates") == {"1", "2", "3"}


def test_filtered_episodes_stay_in_the_merge_where_the_filter_still_knows_them(tmp_path):
    runs = [run_of(tmp_path / name, [episode_of("2", task_hash=name)]) for name in "ab"]
    for run in runs:
        export(run, where="play != 0")
    merge(runs, out=(out := tmp_path / "merged"))
    assert tasks_in(out, "candidates") == set()
    export(out, clear_filters=True)
    assert tasks_in(out, "candidates") == {"2", "2@b"}


def test_merge_never_writes_over_a_run(runs):
    before = files_of(runs[0])
    with pytest.raises(InputError, match="already holds a run"):
        merge(runs, out=runs[0])
    assert files_of(runs[0]) == before


def test_a_merge_that_was_cut_short_is_no_run_and_can_be_done_again(runs, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OdqsError("No space left on device")

    out, third = tmp_path / "merged", run_of(tmp_path / "c", episodes_of(1, "c"))
    with monkeypatch.context() as patch:
        patch.setattr(merging, "write_recipe", full_disk)
        with pytest.raises(OdqsError, match="No space"):
            merge(runs, out=out)
    with pytest.raises(InputError, match="holds no run"):
        export(out)
    assert merge([runs[0], third], out=out).tasks == 4
