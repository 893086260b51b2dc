"""`odqs label`, and what its labels do to an export, a page and a merge."""

import asyncio
import os
import re
import signal
import sys
import tracemalloc
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
from aiohttp import web

from odqs.core.errors import BudgetSpent, InputError, OdqsError
from odqs.core.records import Answer, Candidate, Flag, Usage
from odqs.curiosity import Label, Labels, StoredLabel
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe, write_recipe
from odqs.storage.shards import EPISODES
from odqs_pipelines import export, merge, report
from odqs_pipelines.jobs import recording
from odqs_pipelines.jobs.label import label, labelling_recipe
from odqs_workers.slots import Failed
from tests.exported import asked, card_of, episode_of, rows_of, run_of, scored, tasks_in, turn_of
from tests.pipelines.reporting.test_report import prose, sampled
from tests.servers import Faulty
from tests.stage import LocalGroup, Scripted, recipe_with

VERDICTS = {
    "Why": ("causal", "conceptual"),
    "How": ("Information request.", "**Conceptual**"),
    "Is": ("clarification", "hypothesis"),
}
PRICED = {"teacher.prices": {"input": 1, "output": 1}}


def verdict_on(prompt):
    """By the question's first word. The judge rambles about any other."""
    first = re.search(r"<question>\n(\w+)", prompt)[1]
    if first not in VERDICTS:
        return "What a fine question!"
    return f"Verdict: {VERDICTS[first]['unfocused' in prompt]}"


class Judges(LocalGroup):
    """`before(number)` runs ahead of each question, which costs $1."""

    def __init__(self):
        self.judge = Scripted(lambda request, _: verdict_on(request.messages[-1]["content"]))
        self.before, self.starts, self.judged = lambda number: None, [], []

    @contextmanager
    def start(self, recipe, build, address, spent):
        self.starts.append((recipe, spent))
        self.roles, self.used = recipe.roles, Usage()
        self.worker = build({"judge": self.judge})
        yield self

    async def apply(self, function, question, slot):
        if error := self.before(len(self.judged)):
            await asyncio.sleep(error == "hang" and 10)
            return Failed(error)
        self.judged.append((question.task.id, question.text))
        self.used += Usage(usd=1)
        return await function(question, self.worker)


@pytest.fixture
def group(monkeypatch):
    group = Judges()
    monkeypatch.setitem(
        sys.modules, "odqs_workers.group", SimpleNamespace(actor_group=group.start, agents_of=None)
    )
    return group


def two_turns(task_id):
    """A causal question wins the first turn, and a clarification the second."""
    why = asked("Why so?", 10, reply="Because each layer holds six pears.")
    twin = asked("Why so?", flags=(Flag.DUPLICATE,), reply=None)
    first = turn_of(why, asked("How many?", 0, reply="A task, many."), twin)
    second = turn_of(asked("Is it even?", 20, reply="Six pears."), asked("How big?", 1), baseline=2)
    return episode_of(task_id, first, second, question=task_id, notes="Only for the teacher.")


def run_with(path, tasks=3, overrides=None, prefix="t"):
    return run_of(path, [two_turns(f"{prefix}{n}") for n in range(tasks)], overrides)


def test_each_question_with_a_reply_gets_both_types(tmp_path, group):
    label(run := run_with(tmp_path, 1))
    assert [(r["curiosity"], r["question_type"]) for r in rows_of(run, "candidates")] == [
        ("causal", "conceptual"),
        ("information_request", "conceptual"),
        (None, None),
        ("clarification", "hypothesis"),
        ("information_request", "conceptual"),
    ]
    assert not re.search("Only for|8675309|pears", str(group.judge.requests))


def test_figures_by_type_are_shares_and_gains(tmp_path, group):
    found = label(run_with(tmp_path, 12), overrides={"judge.model": "/hush/my/critic"})
    types = found.quality.curiosity
    causal, request = types.curiosity["causal"], types.curiosity["information_request"]
    assert (types.questions, types.curiosity["curious"].questions) == (48, 12)
    assert causal.gain.value == pytest.approx(scored(10).value)
    assert request.gain.value == pytest.approx((scored(1).value - scored(2).value) / 2)

    page, card = (tmp_path / "report.html").read_text(), card_of(tmp_path)[1]
    assert "48 of the student's questions were model-labelled by critic" in prose(page)
    assert "causalconceptual" in prose(sampled(page)[0])
    assert "are model-labelled, by `critic`" in card
    assert "| Questions by type, model-labelled | 12 curious, " in card
    assert "curious1225%" in prose(page)
    assert "hush" not in page + card


def test_an_unreadable_verdict_is_unknown_and_counted_apart(tmp_path, group):
    run = run_of(tmp_path, [episode_of("t", turn_of(asked("Why?", 9), asked("Eh?", 0)))])
    summary = label(run)
    assert [row["curiosity"] for row in rows_of(run, "candidates")] == ["causal", "unknown"]
    assert summary.quality.curiosity.curiosity["curious"].questions == 1
    assert summary.quality.curiosity.curiosity["unknown"].questions == 1


def test_a_peers_question_is_labelled_but_not_counted_as_the_students(tmp_path, group):
    turn = turn_of(replace(asked("Why?", 9), origin="peer"), asked("How many?", 0))
    types = label(run_of(tmp_path, [episode_of("t", turn)])).quality.curiosity
    assert (types.questions, types.curiosity["curious"].questions) == (1, 0)
    assert export(tmp_path, overrides={"pairs.types": ["curious"]}).pairs == 1


def test_one_candidate_a_turn_and_an_absent_environment_are_no_obstacle(tmp_path, group):
    run = run_of(tmp_path, [episode_of("t", turn_of(asked("Why?", 9)))], {"ask.candidates": 1})
    recipe = read_recipe(Folder(run))
    gone = recipe.tasks.model_copy(update={"kind": "gone.module:Class"})
    write_recipe(Folder(run), recipe.model_copy(update={"tasks": gone}))
    assert label(run).quality.curiosity.curiosity["causal"].questions == 1


def test_nothing_is_judged_twice_and_an_excluded_task_never(tmp_path, group, monkeypatch):
    monkeypatch.setattr(recording, "SAVE_SECONDS", 0)
    plays = [two_turns("t"), replace(two_turns("t"), play=1), two_turns("private")]
    run = run_of(tmp_path, plays, {"pairs.exclude_tasks": ["private"]})
    assert label(run).quality.curiosity.questions == 8
    label(run)
    assert (len(group.judged), len(group.starts)) == (4, 1)

    EPISODES.write(Folder(run), [two_turns("new")])
    assert "leave out 4 unlabelled questions" in str(report(run).warnings)
    assert label(run).quality.curiosity.unlabelled == 0
    assert [task for task, _ in group.judged] == ["t"] * 4 + ["new"] * 4


def test_ctrl_c_keeps_what_is_finished(tmp_path, group):
    run = run_with(tmp_path)
    group.before = lambda n: n == 5 and (os.kill(os.getpid(), signal.SIGINT) or "hang")
    with pytest.raises(KeyboardInterrupt):
        label(run)
    group.before = lambda n: None
    assert label(run).quality.curiosity.questions == len(group.judged) == 12


def test_a_spent_budget_keeps_what_is_finished_and_stays_spent(tmp_path, group):
    def spend(number):
        if number == 5:
            raise BudgetSpent("stop.usd is reached.")

    run, group.before = run_with(tmp_path, overrides=PRICED | {"stop.usd": 5}), spend
    assert label(run).quality.curiosity.unlabelled == 7
    group.before = lambda n: None
    assert label(run, overrides={"stop.usd": 20}).quality.curiosity.usd == 12
    assert [(recipe.stop.usd, spent) for recipe, spent in group.starts] == [(5, 0), (20, 5)]


def test_another_judge_is_refused_and_replaces_the_first_only_once_it_works(tmp_path, group):
    label(run := run_with(tmp_path))
    other = {"judge.model": "other"}
    with pytest.raises(InputError, match=r"judge\.model was 'teacher'.*--restart"):
        label(run, overrides=other)
    label(run, overrides={"judge.concurrency": 2})

    group.before = lambda n: "the server is down"
    with pytest.raises(OdqsError, match="No question was labelled"):
        label(run, overrides=other, restart=True)
    assert report(run).quality.curiosity.judge == "teacher"

    group.before = lambda n: None
    assert label(run, overrides=other, restart=True).quality.curiosity.judge == "other"
    assert (len(group.judged), len(list(run.glob("labels/*.parquet")))) == (24, 1)


def test_the_judge_is_the_recipes_else_its_teacher_and_is_the_only_model():
    served = recipe_with(PRICED | {"teacher.base_url": "http://127.0.0.1:9/v1"})
    judged = served.model_copy(update={"judge": served.student})
    for run, model in [(served, "teacher"), (judged, "student")]:
        roles = labelling_recipe(run, {}).roles
        assert (roles["judge"].model, list(roles)) == (model, ["judge"])
    other = labelling_recipe(served, {"judge.model": "other"}).judge
    assert (other.base_url, other.prices) == (served.teacher.base_url, None)


def test_judge_on_another_server_gets_neither_the_teachers_key_nor_an_uncounted_cap():
    keys = {"teacher.base_url": "http://127.0.0.1:9/v1", "teacher.api_key_env": "TEACHER_KEY"}
    run = recipe_with(PRICED | keys | {"stop.usd": 5})
    assert not labelling_recipe(run, {"judge.base_url": "http://127.0.0.1:8/v1"}).judge.api_key_env
    with pytest.raises(InputError, match=r"Set judge\.prices"):
        labelling_recipe(run, {"judge.model": "other"})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({}, r"Name one: --set judge\.model"),
        ({"judge": "name"}, r"as in --set judge\.model=NAME"),
        ({"student.model": "x"}, "takes only judge"),
        ({"judge.model": "x", "judge.base_ulr": "y"}, r"Did you mean judge\.base_url"),
    ],
)
def test_a_wrong_option_is_refused_with_the_way_out(overrides, message):
    with pytest.raises(InputError, match=message):
        labelling_recipe(recipe_with().model_copy(update={"teacher": None}), overrides)


def test_a_run_with_no_reply_has_nothing_to_label(tmp_path, group):
    answers = Candidate(Answer("I can answer now."), score=scored(9))
    with pytest.raises(InputError, match="nothing to label"):
        label(run_of(tmp_path, [episode_of("t", turn_of(answers))]))


@pytest.mark.parametrize(
    ("types", "turns"),
    [(["curious"], {0}), (["Clarification"], {1}), (["causal", "hypothesis"], {0, 1})],
)
def test_export_keeps_only_the_rows_of_wanted_types(tmp_path, group, types, turns):
    label(run := run_with(tmp_path))
    summary = export(run, overrides={"pairs.types": types})
    for config in ("dpo", "sft", "kto"):
        assert {row["turn"] for row in rows_of(run, config)} == turns
    assert summary.pairs + summary.why_no_pair["other_type"] == 6
    assert len(rows_of(run, "candidates")) == 15
    assert "chosen question is model-labelled as" in card_of(run)[1]


def test_types_come_before_the_cap_and_hold_for_unpaired_sft_rows(tmp_path, group):
    label(run := run_with(tmp_path, 1))
    rules = {"pairs.types": ["functional"], "pairs.max_per_task": 1, "pairs.sft_min_score": 0.1}
    export(run, overrides=rules)
    assert [row["turn"] for config in ("dpo", "sft") for row in rows_of(run, config)] == [1, 1]


def test_a_misspelt_type_or_an_unlabelled_run_is_an_error(tmp_path, group):
    run = run_with(tmp_path)
    with pytest.raises(InputError, match=r"no labels yet.*odqs label"):
        export(run, overrides={"pairs.types": ["curious"]})
    label(run)
    with pytest.raises(InputError, match=r'no type "casual"\. Use .*causal'):
        export(run, overrides={"pairs.types": ["casual"]})
    EPISODES.write(Folder(run), [two_turns("new")])
    assert export(run, overrides={"pairs.types": ["curious"]}).why_no_pair["unlabelled"] == 2


def test_a_merge_carries_one_judges_labels_and_says_if_there_are_two(tmp_path, group, caplog):
    a, b = (run_with(tmp_path / name, 2, prefix=name) for name in "ab")
    label(a)
    assert merge([b, a], out=tmp_path / "half").quality.curiosity.unlabelled == 8
    label(b)
    merge([a, b], out=tmp_path / "all", overrides={"pairs.types": ["curious"]})
    assert tasks_in(tmp_path / "all", "dpo") == {"a0", "a1", "b0", "b1"}
    label(b, overrides={"judge.model": "other"}, restart=True)
    assert merge([a, b], out=tmp_path / "none").quality.curiosity is None
    assert "different judges, so the merge carries none" in caplog.text


def test_damaged_or_later_labels_are_named(tmp_path, group):
    label(run := run_with(tmp_path))
    next(run.glob("labels/*.parquet")).write_text("not Parquet")
    with pytest.raises(OdqsError, match=r"labels/.*\.parquet is damaged"):
        export(run)
    (run / "labels/judge.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="Upgrade ODQS"):
        export(run)
    assert label(run, restart=True).quality.curiosity.questions == 12


def test_a_label_takes_about_eight_bytes():
    causal = Label("causal", "grounded")
    tracemalloc.start()
    labels = Labels(StoredLabel(7 * n % 50_000, *causal) for n in range(50_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (labels.get(49_999), labels.get(50_000)) == (causal, None)
    assert peak < 12 * len(labels)


@pytest.mark.ray
def test_a_served_judge_labels_a_run_within_its_budget_and_goes_on(tmp_path, embedded_ray):
    def judge(number, body):
        prompt = body["messages"][-1]["content"]
        said = {"role": "assistant", "content": verdict_on(prompt) if "<task>" in prompt else "OK"}
        choice = {"index": 0, "finish_reason": "stop", "message": said}
        usage = {"prompt_tokens": 100, "completion_tokens": 0, "total_tokens": 100}
        return web.json_response({"choices": [choice], "usage": usage})

    run, server = run_with(tmp_path), Faulty(judge)
    with server.running() as url:
        keys = {"judge.model": "critic", "judge.base_url": url, "cluster.episodes": 2}
        keys |= {"judge.prices": {"input": 10_000, "output": 0}}
        first = label(run, overrides=keys | {"stop.usd": 12}).quality.curiosity
        assert 0 < first.questions < 12
        assert first.usd == pytest.approx(len(server.bodies)) == 12
        last = label(run, overrides=keys).quality.curiosity

    assert (last.unlabelled, last.curiosity["causal"].questions) == (0, 3)
    assert {body["model"] for body in server.bodies} == {"critic"}
    # Each job says hello to its one engine, and then asks twice about each question that is left.
    assert len(server.bodies) == 12 + 1 + 2 * first.unlabelled
