"""The shipped experiments at toy size: simulated engines, and real training."""

import json
from contextlib import nullcontext

import pytest

from benchmarks.judge import reading
from benchmarks.simulated import ENGINE, SimulatedEngine, write_tasks
from odqs import InputError
from odqs.core.engine import Completion
from odqs.core.records import ToolCall, Usage
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe
from odqs.storage.shards import EPISODES
from odqs_pipelines import experiment
from odqs_pipelines.inputs import SHIPPED, find_recipe
from odqs_pipelines.jobs.experiment.plan import read_plan
from tests.calls import call, row, written
from tests.stage import SimulatedGroup

ARMS = {
    "odqs-training": ["untrained", "control", "odqs"],
    "candidates": ["one", "five"],
    "stages": ["sft", "sft-dpo"],
    "math-to-code": ["untrained", "math-trained"],
    "noisy-teacher": ["noisy", "noisy-averaged", "usual"],
}
CITY = "What is the city?"


def by_name(question, topics):
    return next((i for i, topic in enumerate(topics) if topic.split(":")[0] in question), None)


class Asker(SimulatedEngine):
    """Plays every role of `lift`. The student guesses until it has an adapter, and then asks."""

    def __init__(self, setup):
        self.asks = bool(setup.adapter) or "student" not in setup.name

    async def sample(self, request):
        is_told = len(request.messages) > 1 and request.tools
        said = Completion("", calls=(ToolCall("book", json.dumps(call()["arguments"])),))
        if read := reading(request.messages, by_name):
            said = Completion(read)
        elif self.asks and not (request.must_call or is_told):
            said = Completion(CITY)
        return [said] * request.n, Usage(1, 10, 0, request.n, request.n)


def hotels(path, numbers):
    missing = {"missing": ["city"], "next_question": "Where to?"}
    rows = (row(question=f"Book hotel {n}.", **missing if n % 2 else {}) for n in numbers)
    return str(written(path, *({"next_question": ""} | cells for cells in rows)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("experiments")


@pytest.fixture(scope="module")
def toy(folder, tiny_model):
    role = {"model": tiny_model, "engine": ENGINE, "resources": {}}
    return {
        "student": role,
        "teacher": role,
        "run.tasks.source": str(write_tasks(folder / "math.jsonl", 40)),
        "dialogue.turns": 1,
        "train": {"batch_size": 8, "epochs": 1},
    }


@pytest.fixture
def without_ray(monkeypatch):
    def in_process(recipe, *arguments):
        return nullcontext(SimulatedGroup(recipe))

    monkeypatch.setattr("odqs_workers.group.actor_group", in_process)


def test_every_shipped_experiment_is_listed():
    assert {path.stem for path in (SHIPPED / "experiments").glob("*.yaml")} == {*ARMS, "lift"}


@pytest.mark.parametrize("name", ARMS)
@pytest.mark.model
def test_experiment_compares_its_arms(name, folder, toy, without_ray):
    if name == "math-to-code":
        row = {"question": "Double a number.", "tests": ["assert f(1) == 2", "assert f(4) == 8"]}
        (folder / "code.jsonl").write_text(json.dumps(row))
        toy = toy | {"eval.tasks.source": str(folder / "code.jsonl"), "eval.score.samples": 5}
    last = experiment(name, out=folder / "out", overrides=toy)

    assert [*(other.name for other in last.comparisons), last.name] == ARMS[name]
    assert last.complete
    assert all(other.lead.tasks == last.scores.tasks > 0 for other in last.comparisons)
    assert len(list(folder.glob("out/runs/plain-*"))) <= 1, "experiments share what they can"


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.model
def test_lift_goes_round_twice_for_each_seed_and_resumes(tmp_path, tiny_model, embedded_ray):
    large = {"model": "large", "engine": f"{__name__}:Asker"}
    keys = {
        "seeds": 2,
        "run.tasks.source": hotels(tmp_path / "train.jsonl", range(16)),
        "tests.sgd": hotels(tmp_path / "test.jsonl", range(20, 24)),
        "student": large | {"model": tiny_model},
        **dict.fromkeys(("eval.judge", "run.peer"), large),
    }
    found = experiment("lift", out=(out := tmp_path / "out"), overrides=keys)

    seeds = {other.name: other.theirs.seeds for other in found.comparisons}
    assert seeds == {"prompted": 1, "control": 2, "imitation": 2, "sft": 2}
    lead = found.comparisons[0].lead.figures
    assert lead["Hard tasks: the first question gets the argument"].value == 1
    assert lead["Right calls"].value == 0.5

    trainings = {p.parent: json.loads(p.read_text()) for p in out.glob("adapters/*/training.json")}
    rows = {p: {n: s["rows"] for n, s in t["stages"].items()} for p, t in trainings.items()}
    # For each seed: the imitation, the warm start that all arms share, and three second rounds.
    assert len(rows) == 2 * 5
    assert sum(bool(training["starts_from"]) for training in trainings.values()) == 2 * 3
    assert all(rows[path] == {"sft": 16} for path in out.glob("adapters/imitation-*"))
    assert all(rows[path]["dpo"] for path in out.glob("adapters/odqs-*"))
    runs = [read_recipe(Folder(path)) for path in out.glob("runs/*")]
    assert sorted((r.seed, bool(r.student.adapter)) for r in runs) == [(0, False), *[(1, True)] * 2]
    assert list(out.glob("answers/*.json")), "the arms share the peer's and the judge's responses"
    assert experiment("lift", out=out, overrides=keys) == found


@pytest.mark.model
def test_arm_runs_on_as_many_tokens_as_another(tmp_path, toy, without_ray):
    (file := tmp_path / "mine.yaml").write_text(
        "run: {recipe: gsm8k, train.stages: [sft]}\n"
        "arms: {a: {tokens_of: b, ask.candidates: 9}, b: {}}"
    )
    experiment(file, out=(out := tmp_path / "out"), overrides=toy)
    used = json.loads(next(out.glob("runs/plain-*/progress.json")).read_text())["tokens"]
    assert read_recipe(Folder(next(out.glob("runs/a-*")))).stop.tokens == used


@pytest.mark.ray
def test_experiment_plays_the_tasks_that_it_prepares(tmp_path, embedded_ray):
    rows = (
        {
            "question": f"Ida has {n} crates. Each crate holds 7 plums. How many plums has she?",
            "answer": f"She has {n} * 7 = {n * 7} plums.\n#### {n * 7}",
        }
        for n in range(10, 14)
    )
    (file := tmp_path / "mine.yaml").write_text(
        "prepare: {prepare: {writer: rule, complete: 0}}\nrun: {recipe: gsm8k}\narms: {a: null}"
    )
    role = {"model": "simulated", "engine": ENGINE, "resources": {}}
    source = {"source": str(written(tmp_path / "crates.jsonl", *rows)), "subset": None}
    keys = {"student": role, "teacher": role, "splits": {"test": 1}, "dialogue.turns": 1}
    # The simulated student fails these tasks even with their facts, so none may be skipped.
    keys |= {"select.score_with_facts_above": None, "select.student_score_below": None}
    keys |= {"select.teacher_solves": False}
    experiment(file, out=(out := tmp_path / "out"), overrides=keys | {"prepare.tasks": source})
    (evaluation,) = out.glob("evals/*")
    assert all(episode.task_facts for episode in EPISODES.read(Folder(evaluation)))


@pytest.mark.model
def test_imitation_has_as_many_rows_where_tasks_are_held_out(tmp_path, tiny_model, without_ray):
    (file := tmp_path / "mine.yaml").write_text(
        "run: {recipe: asker, tasks.limit: 40, splits: {train: 0.5, test: 0.5}}\n"
        "arms:\n  a: {train.stages: [sft]}\n"
        "  b: {imitates: a, tasks.columns.logged_reply: next_question}"
    )
    role = {"model": tiny_model, "engine": f"{__name__}:Asker"}
    keys = {"tasks.source": hotels(tmp_path / "t.jsonl", range(200)), "student": role, "peer": role}
    experiment(file, out=tmp_path / "out", overrides=keys)
    trainings = sorted(tmp_path.glob("out/adapters/*/training.json"))
    theirs, ours = (json.loads(path.read_text())["stages"]["sft"]["rows"] for path in trainings)
    assert ours == pytest.approx(theirs, rel=0.25)


def test_only_lift_varies_the_tools_of_its_tasks():
    plan = read_plan("lift", {})
    steps = plan.run, plan.eval, ("asker", {})
    assert [find_recipe(*step).tasks.options.get("vary_tools", 0) for step in steps] == [0.6, 0, 0]


def test_later_key_wins_over_a_section_that_came_between(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("run: {recipe: tutor, ask.system: A, ask: {system: B}}\narms: {a: null}")
    assert find_recipe(*read_plan(file, {"ask.system": "C"}).run).ask.system == "C"
    assert find_recipe(*read_plan(file, {}).run.with_keys({"ask.system": "D"})).ask.system == "D"


def test_arms_key_after_run_stays_out_of_the_evaluation(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("run: {recipe: tutor}\narms: {a: {ask.system: A, run.ask.system: B}}")
    (arm,) = read_plan(file, {}).arms.values()
    assert (arm.keys, arm.of_student) == ({"ask.system": "B"}, {"ask.system": "A"})


@pytest.mark.model
def test_arm_with_no_rows_has_no_result(tmp_path, toy, without_ray):
    file, empty = tmp_path / "mine.yaml", "{pairs.where: turn > 9}"
    file.write_text(f"run: {{recipe: gsm8k}}\nseeds: 2\narms: {{a: {empty}, b: null}}")
    found = experiment(file, out=tmp_path / "out", overrides=toy)
    assert (found.name, found.without_rows, found.comparisons) == ("b", ("a",), [])

    file.write_text(f"run: {{recipe: gsm8k}}\narms: {{b: null, a: {empty}}}")
    with pytest.raises(InputError, match=r"arms\.a: the last arm has no result.* no sft rows"):
        experiment(file, out=tmp_path / "out", overrides=toy)
    assert [path.name[0] for path in tmp_path.glob("out/evals/*")] == ["b"]


@pytest.mark.model
def test_arm_can_switch_off_a_rule_of_the_run(tmp_path, toy, without_ray):
    file = tmp_path / "mine.yaml"
    file.write_text(
        "run: {recipe: gsm8k, pairs.where: turn > 9, train.stages: [sft]}\n"
        "arms: {a: {}, b: {pairs.where: null}}"
    )
    experiment(file, out=tmp_path / "out", overrides=toy)
    assert [path.parent.name[0] for path in tmp_path.glob("out/adapters/*/*.safetensors")] == ["b"]


@pytest.mark.model
def test_key_that_is_taken_out_again_gets_a_step_of_its_own(tmp_path, toy, without_ray):
    file = tmp_path / "mine.yaml"
    file.write_text("run: {recipe: gsm8k}\neval: {recipe: gsm8k}\narms: {untrained: null}")
    keys = toy | {"tasks.source": toy["run.tasks.source"]}
    for more in ({"reply.max_tokens": 99}, {}, {}):
        experiment(file, out=tmp_path / "out", overrides=keys | more)
    assert len(list(tmp_path.glob("out/evals/*"))) == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("train.epocs: 1", r"Did you mean train\.epochs"),
        ("train.model: x/y", "adapter is for x/y"),
        ("tokens_of: a", "tokens_of: name"),
        ("train: false, pairs.k: 1", "pairs.k does nothing to an untrained arm"),
    ],
)
def test_fault_in_the_last_arm_is_refused_before_the_first_runs(tmp_path, keys, message):
    file = tmp_path / "mine.yaml"
    file.write_text(f"run: {{recipe: tutor}}\narms: {{a: null, b: {{{keys}}}}}")
    with pytest.raises(InputError, match=message):
        experiment(file, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
