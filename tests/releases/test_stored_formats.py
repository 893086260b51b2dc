"""What each release stored still opens, whole. The fixtures are from the simulated engine."""

import json
import shutil
from collections import Counter
from contextlib import nullcontext

import pyarrow.parquet as pq
import pytest
import yaml

from odqs import Prompts
from odqs.environments.math import MathEnvironment
from odqs.recipe.resume import changes_to_data
from odqs.storage.adapters import trained_on
from odqs.storage.folder import Folder
from odqs.storage.migrations import without_later_defaults
from odqs.storage.run import read_recipe
from odqs_pipelines import Evaluation, Training, evaluate, export, generate, label, report, status
from odqs_pipelines.inputs import SHIPPED, find_recipe
from odqs_workers.engines import Setup, engine_class
from tests.exported import CONFIGS, rows_of
from tests.jobs import ROOT, each_once, stored_ids
from tests.stage import LocalGroup, SimulatedGroup

# No actor reads a stored file, so these jobs run in this process.
ACTOR_GROUP = "odqs_workers.group.actor_group"


class StoredJudge(LocalGroup):
    def __init__(self, recipe, build, *_):
        self.roles, judge = recipe.roles, recipe.judge
        self.worker = build({"judge": engine_class(judge.engine)(Setup("judge", judge, 1))})

    async def apply(self, function, question, slot):
        return await function(question, self.worker)


@pytest.fixture(params=sorted((ROOT / "tests/fixtures").glob("format-*")), ids=lambda p: p.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.fixture(params=["format-1", "format-2", "format-3"])
def older(request, tmp_path):
    """A run from before every key had a real default."""
    return shutil.copytree(ROOT / "tests/fixtures" / request.param, tmp_path / "stored")


def test_run_exports_the_rows_that_it_had(stored):
    run = stored / "run"
    before = {config: rows_of(run, config) for config in CONFIGS}
    rejected = (run / "reviews.jsonl").exists()  # One pair, in a run that was reviewed.
    assert (status(run).state, status(run).pairs) == ("finished", len(before["dpo"]) + rejected)

    summary = export(run)
    for config, rows in before.items():
        assert rows
        assert [{name: row[name] for name in rows[0]} for row in rows_of(run, config)] == rows
    assert summary.quality.curiosity.questions > 0
    assert "audit" in (run / "README.md").read_text().lower()


def test_run_resumes_with_its_missing_tasks_and_a_new_one(stored, monkeypatch):
    monkeypatch.setattr(ACTOR_GROUP, lambda recipe, *_: nullcontext(SimulatedGroup(recipe)))
    run = stored / "run"
    (shard,) = (run / "episodes").iterdir()
    pq.write_table(pq.read_table(shard).slice(0, 4), shard)
    kept = shard.read_bytes()
    with (stored / "tasks.jsonl").open("a") as tasks:
        tasks.write(json.dumps({"id": "new", "question": "Puzzle 9.", "answer": 7000009}))

    assert generate(stored / "job.yaml", out=run).complete
    assert stored_ids(run) == each_once(6) + Counter(["new"])
    assert shard.read_bytes() == kept


def test_run_resumes_under_its_own_stored_recipe(stored):
    source = {"tasks.source": str(stored / "tasks.jsonl")}
    assert generate(stored / "run/recipe.yaml", out=stored / "run", overrides=source).complete
    assert stored_ids(stored / "run") == each_once(6)


def test_labelling_goes_on_under_the_stored_judge(stored, monkeypatch):
    monkeypatch.setattr(ACTOR_GROUP, lambda *given: nullcontext(StoredJudge(*given)))
    run = stored / "run"
    (shard,) = (run / "labels").glob("*.parquet")
    pq.write_table(pq.read_table(shard).slice(1), shard)
    assert report(run).quality.curiosity.unlabelled == 1
    assert label(run).quality.curiosity.unlabelled == 0
    assert shard.exists()


def test_run_goes_on_under_the_defaults_and_prompts_that_it_had(older, monkeypatch):
    run, job = older / "run", older / "job.yaml"
    monkeypatch.setattr(MathEnvironment, "prompts", Prompts(ask="New words."))
    monkeypatch.setattr(MathEnvironment, "defaults", {"reply.max_tokens": 7})
    before = read_recipe(Folder(run))
    assert changes_to_data(before, find_recipe(job))
    assert changes_to_data(before, find_recipe(job, out=run)) == []
    changed = find_recipe(job, {"reply.max_tokens": 9}, run)
    assert changes_to_data(before, changed) == ["reply.max_tokens was 512 and is now 9"]


def test_what_a_shipped_recipe_sets_is_a_default_too(older):
    assert find_recipe("tutor").reply.max_tokens != 512
    assert find_recipe("tutor", out=older / "run").reply == read_recipe(Folder(older / "run")).reply


def test_stored_recipe_has_real_defaults_and_names_no_key_variable(stored):
    recipe = find_recipe(stored / "run/recipe.yaml")
    assert (recipe.reply.matcher, recipe.dialogue.tools) == ("none", False)
    assert recipe.teacher.api_key_env is None


def test_experiments_folders_keep_their_names(older):
    written = yaml.safe_load((older / "run/recipe.yaml").read_text())
    today = read_recipe(Folder(older / "run")).model_dump()
    for section in ("tasks", "select", "ask", "reply", "pairs", "train"):
        assert json.loads(json.dumps(without_later_defaults(today[section]))) == written[section]


def test_evaluation_gives_the_scores_that_it_had(stored):
    before = Evaluation.model_validate_json((stored / "eval/eval.json").read_text())
    after = evaluate(stored / "job.yaml", out=stored / "eval", split="all")
    values = [[at.value for at in each.scores.by_turn] for each in (before, after)]
    assert values[0] == pytest.approx(values[1])


def test_adapter_tells_what_it_was_trained_on(stored):
    training = Training.model_validate_json((stored / "adapter/training.json").read_text())
    assert training.finished
    assert len(trained_on(str(stored / "adapter"))) == training.stages["sft"].rows > 0


def test_tasks_of_an_earlier_quickstart_are_still_shipped():
    """Such a run's recipe names this file, and needs it to go on."""
    assert len((SHIPPED / "counts.jsonl").read_text().splitlines()) == 120
