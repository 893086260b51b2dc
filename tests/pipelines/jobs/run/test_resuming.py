"""What a job saves as it goes, and what the next one makes of it. These need no Ray."""

import asyncio
import errno
import json
import os
import shutil
from contextlib import nullcontext, suppress
from dataclasses import replace

import pytest

from odqs import InputError, OdqsError
from odqs.core.errors import NoProbabilities
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES
from odqs_pipelines import export, generate, status
from odqs_pipelines.inputs import find_recipe, read_inputs
from odqs_pipelines.jobs.run import recorder, schedule
from odqs_pipelines.jobs.run.backlog import Backlog, Unfinished
from tests.jobs import each_once, recipe_file, stored_ids, until
from tests.stage import SimulatedGroup, simulated_episodes

LONG = {"dialogue.turns": 10, "dialogue.stop_when_solved": False, "reply.samples": 1}


@pytest.fixture
def play(monkeypatch):
    """Runs a job in this process. `on_turn` is called with the number of turns that have ended."""
    monkeypatch.setattr(recorder, "_STATUS_SECONDS", 0.1)
    # A job's closing export costs more than its turns. A test that needs one calls `export`.
    for step in ("export", "publish_if_complete"):
        monkeypatch.setattr(f"odqs_pipelines.jobs.run.{step}", lambda *_: None)
    monkeypatch.setattr(schedule, "_LONGEST_STINT_SECONDS", 0)

    def play(recipe, out, on_turn=lambda turns: None, **overrides):
        class Group(SimulatedGroup):
            slots, turns = 6, 0

            async def apply(self, *arguments):
                episode = await super().apply(*arguments)
                await asyncio.sleep(0.005)
                self.turns += 1
                on_turn(self.turns)
                return episode

        group = Group(find_recipe(recipe, overrides))
        monkeypatch.setattr("odqs_workers.group.actor_group", lambda *_: nullcontext(group))
        generate(recipe, out=out, overrides=overrides)
        return group

    return play


def contents(episodes):
    """The judge's verdicts are shared, so which episode is charged for one depends on timing."""
    return {e.task_id: replace(e, usage=e.usage | {"judge": None}) for e in episodes}


def stopping_at(count):
    def on_turn(turns):
        if turns == count:
            raise OdqsError("stopped")

    return on_turn


@pytest.mark.parametrize(
    "keys", [{}, {"score.method": "adaptive", "reply.samples": "auto", "dialogue.assess_after": 1}]
)
def test_resumed_episodes_are_those_of_a_job_that_never_stopped(tmp_path, play, keys):
    recipe, out = recipe_file(tmp_path, LONG | keys, tasks=6, leak_rate=0.2), tmp_path / "out"
    whole = simulated_episodes(read_inputs(find_recipe(recipe)))
    with pytest.raises(OdqsError, match="stopped"):
        play(recipe, out, stopping_at(20))
    assert play(recipe, out).turns <= sum(len(episode.turns) for episode in whole) - 19
    assert contents(EPISODES.read(Folder(out))) == contents(whole)
    assert not list((out / "unfinished").iterdir())


def test_turns_reach_the_folder_while_the_job_runs(tmp_path, play):
    recipe, out, copy = recipe_file(tmp_path, LONG, tasks=6), tmp_path / "out", tmp_path / "copy"

    def on_turn(turns):
        if turns == 48:
            until(lambda: saved_turns(out) >= 42, seconds=20)
            assert status(out).state == "running"

    def saved_turns(folder):
        with suppress(OSError, OdqsError):  # a shard may go while it is read
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(folder, copy)
            return sum(len(episode.turns) for episode in Unfinished(Folder(copy)).found.values())
        return 0

    play(recipe, out, on_turn)
    assert status(copy).state == "killed"
    assert play(recipe, copy).turns <= 18
    assert stored_ids(copy) == each_once(6)


def test_turns_of_another_recipe_or_text_are_not_gone_on_from(tmp_path, play):
    recipe, out = recipe_file(tmp_path, LONG, tasks=6), tmp_path / "out"
    with pytest.raises(OdqsError, match="stopped"):
        play(recipe, out, stopping_at(19))
    with pytest.raises(InputError, match="seed was 0"):
        play(recipe, out, seed=1)

    tasks = tmp_path / "tasks.jsonl"
    tasks.write_text(tasks.read_text().replace("Puzzle 3.", "Puzzle 3!"))
    kept = [e.turns for e in Unfinished(Folder(out)).found.values() if e.task_id != "t3"]
    assert len(kept) == 5
    assert play(recipe, out).turns == 60 - sum(map(len, kept))


def test_exact_episode_starts_again_on_an_engine_without_probabilities(tmp_path, play, monkeypatch):
    recipe, out = recipe_file(tmp_path, LONG | {"dialogue.turns": 3}, tasks=6), tmp_path / "out"
    with pytest.raises(OdqsError, match="stopped"):
        play(recipe, out, stopping_at(7))

    async def none(*_):
        raise NoProbabilities

    monkeypatch.setattr("benchmarks.simulated.SimulatedEngine.answer_probability", none)
    play(recipe, out)
    assert [episode.method for episode in EPISODES.read(Folder(out))] == ["adaptive"] * 6


@pytest.fixture
def two_shards(tmp_path, play):
    recipe, out = recipe_file(tmp_path, {"dialogue.turns": 1}), tmp_path / "out"
    for limit in (5, 12):
        play(recipe, out, **{"tasks.limit": limit})
    return recipe, out


def test_resuming_counts_each_episode_once_under_the_new_pair_rules(two_shards):
    recipe, out = two_shards

    def counted(overrides=None):
        counter = Backlog(Folder(out), read_inputs(find_recipe(recipe, overrides))).counts
        return counter.done, counter.pairs

    fewer = {"pairs.rule": "best_vs_worst"}
    pairs, of_fewer = export(out).pairs, export(out, overrides=fewer).pairs
    assert counted(fewer) == (12, of_fewer) != (12, pairs)
    assert counted() == (12, pairs)

    first = next((out / "episodes").iterdir())
    shutil.copy(first, first.with_name("9-after-a-takeover.parquet"))
    assert counted() == (12, pairs)


def test_resuming_decodes_no_episode_unless_the_pair_rules_have_changed(two_shards, monkeypatch):
    (recipe, out), decoded, of_shard = two_shards, [], EPISODES.of_shard
    monkeypatch.setattr(EPISODES, "of_shard", lambda *a: decoded.append(a) or of_shard(*a))
    for overrides in ({}, {"pairs.exclude_tasks": ["t1"]}, {"pairs.min_margin": 0.5}):
        assert not decoded
        assert Backlog(Folder(out), read_inputs(find_recipe(recipe, overrides))).counts.ended == 12
    assert decoded


def test_resumed_job_counts_no_pair_over_a_tasks_cap(tmp_path, play):
    recipe = recipe_file(tmp_path, {"dialogue.turns": 1, "tasks.limit": 6, "pairs.max_per_task": 1})
    for plays in (1, 2):
        play(recipe, out := tmp_path / "out", **{"tasks.plays": plays})
    assert status(out).pairs == export(out).pairs > 0


def test_deleted_shard_makes_the_run_incomplete_until_it_is_played_again(two_shards, play):
    recipe, out = two_shards
    min((out / "episodes").iterdir()).unlink()
    left, now, exported = stored_ids(out).total(), status(out), export(out)
    assert (now.state, now.done, now.pending) == ("incomplete", left, 12 - left)
    assert (exported.complete, exported.pairs) == (False, now.pairs)
    assert play(recipe, out).turns == 12 - left
    assert status(out).state == "finished"


def test_status_after_a_full_disk_counts_only_what_was_saved(tmp_path, play, monkeypatch):
    recipe, out = recipe_file(tmp_path, {"dialogue.turns": 1}, tasks=400), tmp_path / "out"
    write, full = Folder.write, []

    def fills_up(self, name, content):
        told = name == "progress.json" and json.loads(content)["done"]
        if full or name.startswith("episodes"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(self, name, content)
        full.extend([told] * bool(told))

    monkeypatch.setattr(Folder, "write", fills_up)
    monkeypatch.setattr(recorder.Recorder, "seconds", 1000)
    with pytest.raises(OSError, match="No space"):
        play(recipe, out)
    assert full
    assert (status(out).state, status(out).done, status(out).pairs) == ("killed", 0, 0)


def test_job_stops_when_its_folder_is_moved_and_goes_on_at_the_new_place(tmp_path, play):
    recipe, out = recipe_file(tmp_path, {"dialogue.turns": 1}, tasks=90), tmp_path / "out"
    with pytest.raises(OdqsError, match="was moved"):
        play(recipe, out, lambda turns: turns == 12 and out.rename(tmp_path / "moved"))
    play(recipe, tmp_path / "moved")
    assert stored_ids(tmp_path / "moved") == each_once(90)


def test_running_job_can_be_exported(tmp_path, play):
    recipe, out, seen = recipe_file(tmp_path, {"dialogue.turns": 1}), tmp_path / "out", []

    def on_turn(turns):
        if turns == 12:
            until(lambda: stored_ids(out), seconds=20)
            seen.append(export(out))

    play(recipe, out, on_turn)
    assert not seen[0].complete
    assert 0 < seen[0].done < export(out).done


def test_filter_that_export_would_refuse_is_refused_before_any_turn(tmp_path, play):
    with pytest.raises(InputError, match="no column prodcut"):
        play(recipe_file(tmp_path), tmp_path / "out", stopping_at(1), **{"pairs.where": "prodcut"})


def test_shuffled_source_that_has_moved_resumes_unless_a_task_has_changed(tmp_path, play):
    keys = LONG | {"dialogue.turns": 1, "tasks.shuffle": True}
    recipe, out = recipe_file(tmp_path, keys, tasks=20), tmp_path / "out"
    with pytest.raises(OdqsError, match="stopped"):
        play(recipe, out, stopping_at(10))
    moved = shutil.copy(tmp_path / "tasks.jsonl", tmp_path / "moved.jsonl")
    play(recipe, out, **{"tasks.source": str(moved), "student.replicas": 2})
    whole = simulated_episodes(read_inputs(find_recipe(recipe)))
    assert contents(EPISODES.read(Folder(out))) == contents(whole)

    moved.write_text(moved.read_text().replace("Puzzle 3", "Puzzle 8"))
    with pytest.raises(InputError, match='task "t3" has changed'):
        play(recipe, out, **{"tasks.source": str(moved)})


@pytest.mark.parametrize("episodes", [0.1, 3, 30])
def test_run_ends_close_to_stop_tokens_with_all_that_it_paid_for(tmp_path, play, episodes):
    recipe, out = recipe_file(tmp_path, {"reply.samples": 1}, tasks=63), tmp_path / "out"
    whole = simulated_episodes(read_inputs(find_recipe(recipe)))
    costs = [sum(used.tokens for used in episode.usage.values()) for episode in whole]
    cap = int(episodes * sum(costs) / len(costs))

    paid = play(recipe, out, **{"stop.tokens": cap}).used.tokens
    summary, now = export(out), status(out)
    assert cap <= paid <= cap + max(costs)
    assert sum(used.tokens for used in summary.usage.values()) == now.tokens == paid
    assert not list(out.glob("unfinished/*"))
    assert (summary.complete, now.state) == (False, "incomplete")
    assert now.reason == f"stop.tokens is reached: {paid:,} of {cap:,} tokens are used."

    assert play(recipe, out, **{"stop.tokens": cap}).turns == 0
    play(recipe, out, **{"stop.tokens": 2 * sum(costs)})
    assert (status(out).state, stored_ids(out)) == ("finished", each_once(63))


OWN_CODE = {
    "own_kind.py": (
        "from odqs.environments.math import MathEnvironment\n"
        "class Kind(MathEnvironment):\n    level = 1\n"
    ),
    "own_grader.py": "def grade(attempt, task):\n    return 1\n",
    "own_rules/__init__.py": "from .limits import FIRST\ndef match(question, facts):\n    pass\n",
    "own_rules/limits.py": "FIRST = 1\n",
}


@pytest.mark.parametrize(
    ("file", "keys"),
    [
        ("own_kind.py", {"tasks.kind": "own_kind:Kind"}),
        ("own_grader.py", {"tasks.kind": "text", "tasks.options.grader": "own_grader:grade"}),
        ("own_rules/limits.py", {"reply.matcher": "own_rules:match"}),
    ],
)
def test_resume_names_the_users_code_that_has_changed(tmp_path, play, file, keys):
    (tmp_path / "own_rules").mkdir()
    for name in OWN_CODE:
        if name.startswith(file[:8]):
            (tmp_path / name).write_text(OWN_CODE[name])
    recipe, out = recipe_file(tmp_path, keys | {"dialogue.turns": 1}, tasks=3), tmp_path / "out"
    play(recipe, out, **{"tasks.limit": 1})
    (tmp_path / file).write_text(f"# A comment changes nothing.\n\n{OWN_CODE[file]}")
    play(recipe, out, **{"tasks.limit": 2})

    (tmp_path / file).write_text(OWN_CODE[file].replace("1", "0"))
    with pytest.raises(InputError, match=f"the code in {file} has changed"):
        play(recipe, out)
    (out / "code.json").unlink()
    play(recipe, out)
    assert stored_ids(out) == each_once(3)


def test_resume_names_the_database_that_has_changed(tmp_path, play):
    recipe, out = recipe_file(tmp_path, {"tasks.kind": "sql"}), tmp_path / "out"
    row = {"question": "How many?", "database": "shop.sql", "reference": "SELECT SUM(n) FROM t"}
    (tmp_path / "tasks.jsonl").write_text(json.dumps(row))
    (tmp_path / "shop.sql").write_text("CREATE TABLE t (n); INSERT INTO t VALUES (1);")
    play(recipe, out)
    assert play(recipe, out).turns == 0
    (tmp_path / "shop.sql").write_text("CREATE TABLE t (n); INSERT INTO t VALUES (2);")
    with pytest.raises(InputError, match=r"the database shop\.sql has changed"):
        play(recipe, out)
