import itertools
import json
import re
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest

from benchmarks.judge import reading
from benchmarks.simulated import SimulatedEngine
from odqs import InputError, OdqsError
from odqs.core.engine import Completion
from odqs.core.errors import BudgetSpent
from odqs.method.reader import ASKS_OR_ANSWERS, LEAKS
from odqs_pipelines import audit, export
from odqs_pipelines.inputs import read_inputs
from odqs_pipelines.jobs.audit import Trial
from odqs_workers.slots import outcome_of
from tests.exported import command, rows_of
from tests.stage import (
    LocalGroup,
    Scripted,
    SimulatedGroup,
    by_words,
    matching,
    played,
    recipe_with,
    simulated_run,
    stored_run,
)

SAMPLED = {"score.method": "fixed", "reply.samples": 1, "dialogue.turns": 1, "select": None}
PAPERS_RULE = {"pairs.min_confidence": 0, "pairs.min_margin": 0, "pairs.must_beat_baseline": False}


class Replaying(SimulatedGroup):
    async def apply(self, function, item, slot):
        return await outcome_of(function(item, self.agents))


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(
        "odqs_workers.group.actor_group", lambda recipe, *_: nullcontext(Replaying(recipe))
    )


@pytest.mark.ray
def test_real_pairs_hold_and_owe_their_gain_to_the_teacher(tmp_path, embedded_ray):
    run = simulated_run(tmp_path, SAMPLED | {"dialogue.turns": 2}, tasks=70, spread=3, level=-3)
    found = audit(run, pairs=50, replies=1, judge="second").audit

    assert found.pairs == found.held + found.tied + found.flipped == found.reread == 50
    assert found.misread == 0
    assert found.holds.low > 0.8
    assert found.teacher_gain.low > 0.3
    assert found.teacher_gain.low < found.gain.value < found.teacher_gain.high
    for page in ("README.md", "report.html"):
        assert "owed to the reply" in (run / page).read_text()
    assert export(run, overrides={"pairs.rule": "best_vs_worst"}).audit is None


def test_pairs_made_of_noise_are_exposed(tmp_path, in_process):
    run = simulated_run(tmp_path, SAMPLED, tasks=120, spread=0)
    assert export(run, overrides=PAPERS_RULE).pairs > 200
    summary = audit(run, replies=1)

    assert summary.audit.holds.low < 0.5 < summary.audit.holds.high
    assert summary.audit.replayed_margin.high < summary.audit.stored_margin.low
    assert any("from noise" in warning for warning in summary.warnings)

    # Neither other rules nor a smaller audit erases that finding.
    strict = export(run, overrides={"pairs.min_confidence": 0.7})
    for later in (strict, audit(run, pairs=1, replies=1), export(run, overrides=PAPERS_RULE)):
        assert later.verdict.answer == "do_not_train"
        assert "An earlier audit of this run still counts" in later.verdict.why


@pytest.mark.parametrize("error", [ConnectionError("down"), BudgetSpent("Spent.")])
def test_audit_whose_replays_mostly_fail_is_incomplete_and_vouches_for_nothing(
    tmp_path, in_process, monkeypatch, capsys, error
):
    run = simulated_run(tmp_path, SAMPLED, tasks=60, spread=5)
    assert command(capsys, "audit", run, "--pairs", 20, "--replies", 1)[0] == 0
    assert export(run).verdict.answer == "train"

    begun = itertools.count()

    async def failing(trial, agents, replay=Trial.replay):
        if next(begun) >= 10:
            raise error
        return await replay(trial, agents)

    monkeypatch.setattr(Trial, "replay", failing)
    assert command(capsys, "audit", run, "--pairs", 40, "--replies", 1)[0] == 3
    summary = export(run)
    assert (summary.audit.complete, summary.audit.holds.value) == (False, 1)
    assert summary.verdict.answer == "check"
    assert "The audit is incomplete" in summary.verdict.why


def test_luck_in_one_reply_is_exposed_and_raced_pairs_hold(tmp_path, in_process):
    found = []
    for name, keys, tasks in [("once", {"reply.samples": 1}, 25), ("raced", {}, 40)]:
        (tmp_path / name).mkdir()
        keys |= {"dialogue.turns": 1, "select": None}
        found.append(
            audit(simulated_run(tmp_path / name, keys, tasks=tasks, spread=2, luck=3)).audit
        )
    once, raced = found

    assert once.replies == raced.replies == 8
    assert once.replayed_margin.value < 0.6 * once.expected_margin.value
    assert raced.replayed_margin.value > 0.7 * raced.expected_margin.value
    assert raced.holds.value >= 0.9


class SelfHelping(SimulatedEngine):
    """A student whom its own question helps, whatever the reply."""

    async def sample(self, request):
        told = re.sub(
            r"What does hint (\w+) say\?", r"Hint \1 says to look closely.", str(request.messages)
        )
        if "Answer:" in request.messages[-1]["content"]:
            request = replace(request, messages=({"role": "user", "content": told},))
        return await super().sample(request)


def test_questions_that_win_by_their_own_text_are_warned_of(tmp_path, in_process):
    keys = SAMPLED | {"student.engine": f"{__name__}:SelfHelping"}
    summary = audit(simulated_run(tmp_path, keys, tasks=25, level=-3), replies=1)

    assert summary.audit.holds.low > 0.5
    assert abs(summary.audit.teacher_gain.value) < 0.1 < summary.audit.gain.value
    assert any("win by their own text" in warning for warning in summary.warnings)


def test_audit_refuses_another_model_and_a_run_with_no_pairs(tmp_path):
    run = simulated_run(tmp_path, tasks=3, spread=0)
    with pytest.raises(InputError, match=r"cannot change student\.model"):
        audit(run, overrides={"student.model": "other"})
    with pytest.raises(InputError, match="no pairs"):
        audit(run)


FACTS = ["My city is Oslo.", "My budget is 30 euros."]
QUESTIONS = ["Which city are you in?", "What is your budget?"]


def run_with_facts(path, tasks=6):
    """A run that was matched by a function, and whose chosen side got the first fact."""
    keys = {
        "student.engine": "benchmarks.simulated:SimulatedEngine",
        "teacher": None,
        "reply.matcher": "tests.stage:by_words",
        "score.measure": "recall",
    }
    rows = [
        {"question": f"What does trip {n} cost?", "answer": "77", "facts": FACTS, "needed": [0]}
        for n in range(tasks)
    ]
    (source := path / "tasks.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))
    inputs = read_inputs(recipe_with(keys | {"tasks.source": str(source), "dialogue.turns": 1}))
    student = Scripted(lambda request, i: QUESTIONS[i % 2])
    return stored_run(path / "run", inputs.recipe, played(inputs, student=student))


@pytest.fixture
def judged_by(monkeypatch):
    def judged_by(judge):
        @contextmanager
        def group(models, build, *_):
            engines = {name: judge if name == "judge" else Scripted(None) for name in models.roles}
            local = LocalGroup()
            local.apply = lambda function, item, _: outcome_of(function(item, build(engines)))
            yield local

        monkeypatch.setattr("odqs_workers.group.actor_group", group)

    return judged_by


def saying(form, answer):
    """A judge that reads well, but for one kind of prompt."""

    def say(request, i):
        if request.messages[0]["content"].startswith(form.instruction):
            return answer
        return reading(request.messages, by_words)

    return Scripted(say, reads=False)


@pytest.mark.parametrize(
    ("judge", "reread", "misread"),
    [
        (matching(by_words), 6, 0),
        (matching(lambda question, topics: None), 6, 6),
        (saying(ASKS_OR_ANSWERS, "It answers"), 6, 6),
        (saying(LEAKS, "yes"), 6, 6),
        (saying(ASKS_OR_ANSWERS, "Who knows?"), 0, 0),
        (saying(LEAKS, Completion("yes", probabilities=(0.55, 0.45))), 0, 0),
    ],
    ids=["agrees", "other facts", "acts", "leaks", "unreadable", "unsure"],
)
def test_only_a_sure_disagreement_is_a_misreading_and_none_moves_the_replay(
    tmp_path, judged_by, judge, reread, misread
):
    judged_by(judge)
    found = audit(run_with_facts(tmp_path), judge="second").audit
    assert (found.reread, found.misread, len(found.misread_pairs)) == (reread, misread, misread)
    assert found.held == found.pairs == 6


def test_replay_keeps_the_stored_facts(tmp_path, judged_by, monkeypatch):
    run = run_with_facts(tmp_path)
    judged_by(None)
    monkeypatch.setattr("tests.stage.topics_of", lambda text: set())
    assert audit(run).audit.held == 6


def test_misread_pairs_are_named_and_only_another_reading_lifts_the_fault(
    tmp_path, judged_by, capsys
):
    run = run_with_facts(tmp_path, tasks=12)
    judged_by(matching(lambda question, topics: None))
    status, said = command(capsys, "audit", run, "--judge", "second")
    assert (status, "disagreed with the first in 12 of 12" in said) == (0, True)
    assert all(row["pair_id"] in said for row in rows_of(run, "dpo"))

    said = command(capsys, "audit", run)[1]
    assert "name another model with --judge" in said
    assert "disagreed with the first in 12 of 12" in said
    judged_by(matching(by_words))
    assert "disagreed with the first in 12" not in audit(run, judge="third").verdict.why


def test_audit_whose_judge_always_fails_says_so_and_stores_nothing(tmp_path, judged_by):
    run = run_with_facts(tmp_path)
    judged_by(Scripted(lambda request, i: 1 / 0, reads=False))
    with pytest.raises(OdqsError, match="second read none of 6 pairs"):
        audit(run, judge="second")
    assert not (run / "audit.json").exists()
