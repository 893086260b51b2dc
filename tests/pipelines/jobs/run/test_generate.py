"""`generate` from start to end. It is on real actors wherever those could make a difference."""

import json
import textwrap
from collections import Counter

import pyarrow.parquet as pq
import pytest
import yaml

from odqs import InputError, OdqsError
from odqs.storage.folder import Folder
from odqs.storage.lease import leased
from odqs.storage.shards import EPISODES
from odqs_pipelines import generate, status
from odqs_pipelines.inputs import find_recipe, read_inputs
from tests.in_process import in_process
from tests.jobs import each_once, recipe_file, stored_ids
from tests.stage import simulated_episodes


@pytest.mark.ray
def test_actors_play_the_same_episodes_as_the_plain_loop(tmp_path, embedded_ray):
    keys = {"score.method": "adaptive", "tasks.plays": 2, "student.replicas": 2}
    recipe, out = recipe_file(tmp_path, keys, leak_rate=0.3), tmp_path / "out"
    summary = generate(recipe, out=out)

    def content(episodes):
        return {(e.task_id, e.play): (e.turns, e.final, e.usage["ask"].tokens) for e in episodes}

    assert content(EPISODES.read(Folder(out))) == content(
        simulated_episodes(read_inputs(find_recipe(recipe)))
    )
    assert (summary.complete, summary.tasks, summary.done) == (True, 24, 24)
    assert summary.pairs == pq.read_table(out / "dpo").num_rows > 0
    assert status(out).state == "finished"
    assert status(out).tokens == sum(usage.tokens for usage in summary.usage.values())


def test_resume_takes_operational_changes_and_refuses_others(tmp_path, without_ray):
    recipe, out = recipe_file(tmp_path), tmp_path / "out"
    generate(recipe, out=out, overrides={"tasks.limit": 5})
    first = {path: path.read_bytes() for path in (out / "episodes").iterdir()}

    # As a run from before a key existed has it.
    stored = yaml.safe_load((out / "recipe.yaml").read_text())
    del stored["ask"]["resamples"], stored["cluster"]
    (out / "recipe.yaml").write_text(yaml.safe_dump(stored))
    changes = {"teacher.replicas": 2, "student.concurrency": 3, "pairs.rule": "best_vs_worst"}
    assert generate(recipe, out=out, overrides=changes).done == 12
    assert generate(recipe, out=out, overrides={"tasks.limit": 2}).done == 12
    assert stored_ids(out) == each_once(12)
    assert all(path.read_bytes() == content for path, content in first.items())

    with pytest.raises(InputError, match=r"ask\.temperature was 0\.8 and is now 0\.5"):
        generate(recipe, out=out, overrides={"ask.temperature": 0.5})
    tasks = tmp_path / "tasks.jsonl"
    text = tasks.read_text()
    tasks.write_text(text.replace("Puzzle 3.", "Puzzle 3!"))
    with pytest.raises(InputError, match='task "t3" has changed'):
        generate(recipe, out=out)
    tasks.write_text(text.replace('"id": "t4", ', ""))
    with pytest.raises(InputError, match=r'changed or gone .* "t4" \(Puzzle 4'):
        generate(recipe, out=out)
    assert status(out).state == "finished"


@pytest.mark.ray
def test_stop_pairs_ends_the_run_near_the_target(tmp_path, embedded_ray):
    recipe = recipe_file(tmp_path, {"stop.pairs": 40}, tasks=500, latency=0.01)
    summary = generate(recipe, out=tmp_path / "out")
    assert summary.complete
    assert 40 <= summary.pairs <= 55
    assert summary.done + summary.pending == 500


@pytest.mark.ray
def test_bad_task_is_a_failure_that_the_next_run_retries(tmp_path, embedded_ray):
    broken = tmp_path / "broken"
    (tmp_path / "moody.py").write_text(
        textwrap.dedent(f"""
        import os
        from odqs.environments.math import MathEnvironment

        class Moody(MathEnvironment):
            async def verdict(self, task, attempt):
                assert self.judge, "a scorer actor has the teacher's model as its judge"
                if task.id == "t3" and os.path.exists({str(broken)!r}):
                    raise ValueError("the grader broke")
                return await super().verdict(task, attempt)
        """)
    )
    keys = {"tasks.kind": "moody:Moody", "score.method": "fixed", "cluster.scorers": 1}
    recipe = recipe_file(tmp_path, keys)
    broken.touch()
    summary = generate(recipe, out=tmp_path / "out")
    assert (summary.complete, summary.done, summary.failed) == (False, 11, 1)
    assert summary.why_failed == Counter(["ValueError: the grader broke"])

    broken.unlink()
    with in_process():
        summary = generate(recipe, out=tmp_path / "out")
    assert (summary.complete, summary.failed) == (True, 0)
    assert stored_ids(tmp_path / "out") == each_once(12)


def test_second_job_on_one_folder_is_refused(tmp_path):
    with leased(Folder(tmp_path / "out")), pytest.raises(InputError, match="in use by another job"):
        generate(recipe_file(tmp_path), out=tmp_path / "out")


def test_folder_of_somebody_elses_files_is_left_alone(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match=r"would overwrite its README\.md"):
        generate(recipe_file(tmp_path), out=tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"


@pytest.mark.ray
def test_resources_that_this_machine_lacks_are_named(tmp_path, embedded_ray):
    recipe = recipe_file(tmp_path, {"teacher.resources": {"quantum": 1}})
    with pytest.raises(InputError, match=r"teacher needs 1 quantum .* have 0 quantum"):
        generate(recipe, out=tmp_path / "out")


@pytest.mark.ray
def test_engine_that_cannot_load_stops_the_run_with_its_cause(tmp_path, embedded_ray):
    with pytest.raises(OdqsError, match=r"cannot load simulated-.*'colour'"):
        generate(recipe_file(tmp_path, colour="red"), out=tmp_path / "out")
    assert json.loads((tmp_path / "out/progress.json").read_text())["state"] == "failed"


@pytest.mark.ray
def test_stop_tokens_holds_with_many_slots(tmp_path, embedded_ray):
    recipe = recipe_file(tmp_path, {"stop.tokens": 5000, "cluster.episodes": 64}, tasks=63)
    summary = generate(recipe, out=tmp_path / "out")
    kept = sum(usage.tokens for usage in summary.usage.values())
    assert not summary.complete
    assert 5000 <= kept == status(tmp_path / "out").tokens < 5000 + 2 * kept / summary.done
