"""What an experiment makes of its file, with no Ray and no training."""

import json
from pathlib import Path

import pytest

from odqs import InputError
from odqs.storage.run import Status, write_recipe, write_status
from odqs.storage.shards import EPISODES
from odqs_pipelines import experiment
from odqs_pipelines.inputs import find_recipe
from odqs_pipelines.jobs.experiment.plan import Arm, read_plan
from tests.method.test_recall import KEYS, PENS, ROW
from tests.stage import Scripted, played

PLAY_ALL = "odqs_pipelines.jobs.evaluate.play_all"


class Reached(Exception):
    """The first arm is about to be played, with this recipe."""


def file_of(tmp_path, text):
    (file := tmp_path / "mine.yaml").write_text(text)
    return file


def recipe_played(tmp_path, monkeypatch, keys):
    def play_all(folder, inputs, *args, **options):
        raise Reached(inputs.recipe)

    monkeypatch.setattr(PLAY_ALL, play_all)
    file = file_of(tmp_path, "run: {recipe: support}\neval: {recipe: support}\narms: {a: null}")
    with pytest.raises(Reached) as reached:
        experiment(file, out=tmp_path / "out", overrides={"splits": {"test": 1}} | keys)
    return reached.value.args[0]


def test_teacher_who_also_judges_keeps_one_engine_and_gets_the_cache(tmp_path, monkeypatch):
    recipe = recipe_played(tmp_path, monkeypatch, {})
    assert recipe.judge == recipe.teacher
    assert (recipe.judge.cache, recipe.student.cache) == (str(tmp_path / "out" / "answers"), None)


def test_role_on_the_students_engine_stays_on_it(tmp_path, monkeypatch):
    keys = {"student.model": "one", "teacher.model": "one", "teacher.concurrency": 3}
    recipe = recipe_played(tmp_path, monkeypatch, keys)
    assert recipe.teacher.shares(recipe.student)


def test_tests_whose_families_have_the_same_names_are_reported_apart(tmp_path, monkeypatch):
    def play_all(folder, inputs, *args, **options):
        episodes = played(inputs, student=Scripted(lambda request, i: PENS))
        write_status(folder, Status(state="finished", seconds=1, tasks=2, done=2))
        write_recipe(folder, inputs.recipe)
        EPISODES.write(folder, episodes)

    monkeypatch.setattr(PLAY_ALL, play_all)
    for name, needed in {"pens": 1, "cups": 2}.items():
        row = ROW | {"family": "1", "needed": [needed]}
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(row))
    text = "run: {recipe: tutor}\ntests: {pens: pens.jsonl, cups: cups.jsonl}\narms: {a: null}"
    found = experiment(file_of(tmp_path, text), out=tmp_path / "out", overrides=KEYS)
    last = {name: test.scores.by_turn[-1].value for name, test in found.tests.items()}
    assert last == {"pens": 1, "cups": 0}


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (None, {}, "expected an experiment"),
        ("arms: {a: null, b: {train.epocs: 1}}", {}, r"arms\.b: .*epocs: no such key"),
        ("eval: {tasks.source: lost.jsonl}\narms: {a: {}}", {}, "lost.jsonl: no such file"),
        ("tests: {mip: a.jsonl}\narms: {a: {}}", {"tests.mpi": None}, "no such test. It has mip"),
        ("arms: {a: {}}", {"arms.b.seed": 1}, "has the arms a"),
        ("arms: {a: {}}", {"arms.a": None}, "expected arms.NAME.KEY"),
        ("arms: {a: {}}", {"arms.a.train.epocs": 1}, r"arms\.a: .*epocs: no such key"),
        ("arms: {a: {}}", {"arms.a.tokens_of": "b"}, "name a trained arm"),
        ("arms: {a: {imitates: a}}", {}, "imitates: name a trained arm"),
        ("arms: {a: {}, b: {imitates: a}}", {}, r"arms\.b: .*no logged reply"),
        ("rounds: [{train.epocs: 1}, {}]\narms: {a: {}}", {}, "epocs: no such key"),
        ("rounds: [{train.epochs: 1}]\narms: {a: {train: {epochs: 2}}}", {}, "every round sets"),
        ("prepare: {seed: 1}\narms: {a: {}}", {"tasks.source": "a.csv"}, "prepare.tasks.source"),
    ],
)
def test_mistake_is_refused_before_anything_runs(tmp_path, text, keys, message):
    file = file_of(tmp_path, f"run: {{recipe: tutor}}\n{text}" if text else "")
    with pytest.raises(InputError, match=message):
        experiment(file, out=tmp_path / "out", overrides=keys)
    assert not (tmp_path / "out").exists()


def test_url_is_refused_as_the_folder():
    with pytest.raises(InputError, match="needs a local folder"):
        experiment("stages", out="memory://experiments")


def test_arm_may_say_that_it_is_trained():
    assert Arm.of({"train": True}) == Arm.of({})


def test_one_arms_key_can_be_set():
    keys = {"arms.sft.peer.model": "large", "arms.prompted.ask.instruction": "Ask."}
    shipped, plan = read_plan("lift", {}), read_plan("lift", keys)
    sft, untrained = plan.arms["sft"], plan.arms["prompted"]

    assert sft.keys == shipped.arms["sft"].keys | {"peer.model": "large"}
    assert (untrained.is_trained, untrained.of_student) == (False, {"ask.instruction": "Ask."})
    assert (plan.run, plan.eval, plan.arms["odqs"]) == (shipped.run, shipped.eval, Arm.of({}))


def test_key_on_the_command_line_wins_over_a_rounds():
    plan = read_plan("lift", {"tasks.limit": 20, "run.ask": {"candidates": 8}, "train.epochs": 2})
    recipes = [find_recipe(*plan.run.with_keys(keys)) for keys in plan.rounds]
    assert [(r.tasks.limit, r.ask.candidates) for r in recipes] == [(20, 8), (20, 8)]
    assert [r.ask.max_tokens for r in recipes] == [12, 96]
    assert not any("train.epochs" in keys for keys in plan.rounds), "an arm may still set it"
    sources = {(r.tasks.source, r.tasks.license) for r in recipes}
    assert sources == {(str(Path.cwd() / "sgd/train/dialogues*"), "cc-by-sa-4.0")}


def test_count_of_rounds_cuts_the_files_list_or_repeats_its_last():
    first, second = read_plan("lift", {}).rounds
    assert read_plan("lift", {"rounds": 1}).rounds == [first]
    assert read_plan("lift", {"rounds": 3}).rounds == [first, second, second]
