"""Pairs have lasting ids, are written once, and leave the datasets when a review rejects them."""

from dataclasses import replace

import pytest

from odqs.core.errors import InputError
from odqs.storage.folder import Folder
from odqs_pipelines import export, merge, publish
from odqs_pipelines.jobs.export.decisions import (
    Review,
    add_reviews,
    remove_review,
    standing_reviews,
)
from tests.exported import (
    card_of,
    command,
    episode_of,
    episodes_of,
    ranked,
    rows_of,
    run_of,
    tasks_in,
)

TRAIN = {"splits": {"train": 1}}


def ids_in(run):
    return [row["pair_id"] for row in rows_of(run, "dpo")]


def review(run, ids, accept, model=None):
    add_reviews(Folder(run), [Review(pair_id=each, accept=accept, model=model) for each in ids])


def test_identical_pairs_are_written_once_and_use_up_no_cap(tmp_path):
    plays = [episode_of("t"), episode_of("t", play=1), episode_of("t", ranked(11, 0), play=2)]
    summary = export(run_of(tmp_path, plays, {"pairs.max_per_task": 3}))
    assert [row["play"] for row in rows_of(tmp_path, "dpo")] == [0, 0, 2]
    assert [row["play"] for row in rows_of(tmp_path, "sft")] == [0, 2]
    assert summary.why_no_pair == {"repeated_pair": 2}


def test_rejecting_a_pair_lets_no_other_in_through_a_cap(tmp_path):
    run = run_of(tmp_path, episodes_of(2), TRAIN | {"pairs.max_per_task": 1})
    first, second = ids_in(run)
    review(run, [first], False)
    summary = export(run)
    assert ids_in(run) == [second]
    assert summary.why_no_pair == {"over_task_cap": 2, "rejected_in_review": 1}


def test_a_rejected_pair_leaves_every_dataset_in_every_later_export(tmp_path):
    run = run_of(tmp_path, episodes_of(2), TRAIN)
    *rejected, last = ids_in(run)
    review(run, rejected, False)
    (run / "summary.json").unlink()
    rules = {"pairs.sft_min_score": 0, "pairs.k": 1, "pairs.system": "Be brief."}
    export(run, overrides=rules, clear_exclusions=True, clear_filters=True)
    assert ids_in(run) == [last]
    assert tasks_in(run, "sft") == {"t1"}
    assert [row["label"] for row in rows_of(run, "kto")] == [True, False]
    assert publish(run, "me/data", dry_run=True).rows["dpo"] == {"train": 1}


def test_accepted_pairs_alone_are_exported_until_that_is_lifted(tmp_path, capsys):
    run = run_of(tmp_path, episodes_of(2), TRAIN | {"pairs.sft_min_score": 0})
    ids = ids_in(run)
    review(run, ids[:2], True, "org/judge")
    command(capsys, "export", run, "--accepted-only")
    assert "No person has checked them" in card_of(run)[1]
    review(run, ids[1:2], False)
    summary = export(run)
    assert (ids_in(run), tasks_in(run, "sft")) == (ids[:1], {"t0"})
    assert [(each.model, each.accepted, each.rejected) for each in summary.reviews] == [
        (None, 0, 1),
        ("org/judge", 1, 0),
    ]
    text = card_of(run)[1]
    assert "People reviewed 1 pair: 0 were accepted, and 1 were rejected" in text
    assert "The model `org/judge` reviewed 1 pair" in text
    assert "No person has checked them" not in text
    command(capsys, "export", run, "--no-accepted-only")
    assert len(ids_in(run)) == 3


def test_a_model_never_overrules_people_and_a_review_can_be_undone(tmp_path):
    review(tmp_path, ["a"], True)
    review(tmp_path, ["a"], False)
    review(tmp_path, ["a"], True, "judge")
    assert not standing_reviews(Folder(tmp_path))["a"].accept
    remove_review(Folder(tmp_path), "a")
    assert standing_reviews(Folder(tmp_path))["a"].model == "judge"


def test_ids_and_reviews_outlive_a_merge_that_renames_tasks(tmp_path):
    one = run_of(tmp_path / "one", [episode_of("t")], TRAIN)
    others = [episode_of("t", task_hash="other"), replace(episode_of("t"), task_id="u")]
    two = run_of(tmp_path / "two", others, TRAIN | {"seed": 1})
    own, other = ids_in(one), ids_in(two)[:2]
    review(one, own[:1], False)
    review(two, own[:1], True)
    review(two, other[:1], False)
    merge([one, two], out=tmp_path / "all")
    assert ids_in(tmp_path / "all") == [own[1], other[1]]


def test_a_damaged_review_stops_the_export_and_names_its_line(tmp_path):
    run = run_of(tmp_path, episodes_of(1))
    (run / "reviews.jsonl").write_text('\n{"pair_id": "a", "accept": "no"}\n')
    with pytest.raises(InputError, match=r"reviews\.jsonl, line 2"):
        export(run)
