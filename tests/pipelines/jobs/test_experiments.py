"""The shipped experiments at toy size: simulated engines on Ray, and real training."""

import json

import pytest

from benchmarks.simulated import ENGINE, write_tasks
from odqs import InputError
from odqs_pipelines import experiment
from odqs_pipelines.inputs import SHIPPED

pytestmark = [pytest.mark.ray, pytest.mark.model]

ARMS = {
    "odqs-training": ["untrained", "control", "odqs"],
    "candidates": ["one", "five"],
    "stages": ["sft", "sft-dpo"],
    "math-to-code": ["untrained", "math-trained"],
    "noisy-teacher": ["noisy", "noisy-averaged", "usual"],
}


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


def test_every_shipped_experiment_is_listed():
    assert {path.stem for path in (SHIPPED / "experiments").glob("*.yaml")} == ARMS.keys()


@pytest.mark.parametrize("name", ARMS)
def test_experiment_compares_its_arms(name, folder, toy, embedded_ray):
    if name == "math-to-code":
        row = {"question": "Double a number.", "tests": ["assert f(1) == 2", "assert f(4) == 8"]}
        (folder / "code.jsonl").write_text(json.dumps(row))
        toy = toy | {"eval.tasks.source": str(folder / "code.jsonl"), "eval.score.samples": 5}
    last = experiment(name, out=folder / "out", overrides=toy)

    assert [*(other.name for other in last.comparisons), last.name] == ARMS[name]
    assert last.complete
    assert all(other.lead.tasks == last.scores.tasks > 0 for other in last.comparisons)
    assert len(list(folder.glob("out/runs/plain-*"))) <= 1, "experiments share what they can"


def test_key_that_is_taken_out_again_gets_a_step_of_its_own(tmp_path, toy, embedded_ray):
    file = tmp_path / "mine.yaml"
    file.write_text("run: {recipe: gsm8k}\neval: {recipe: gsm8k}\narms: {untrained: null}")
    keys = toy | {"tasks.source": toy["run.tasks.source"]}
    for more in ({"reply.max_tokens": 99}, {}, {}):
        experiment(file, out=tmp_path / "out", overrides=keys | more)
    assert len(list(tmp_path.glob("out/evals/*"))) == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [("train.epocs: 1", r"Did you mean train\.epochs"), ("train.model: x/y", "adapter is for x/y")],
)
def test_fault_in_the_last_arm_is_refused_before_the_first_runs(tmp_path, keys, message):
    file = tmp_path / "mine.yaml"
    file.write_text(f"run: {{recipe: quickstart}}\narms: {{a: null, b: {{{keys}}}}}")
    with pytest.raises(InputError, match=message):
        experiment(file, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
