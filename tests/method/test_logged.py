"""A task's logged reply, from its row to its pairs."""

import asyncio
import csv
from dataclasses import replace

import pytest

from benchmarks.simulated import simulated_recipe, write_tasks
from odqs.core.records import Flag
from odqs.core.scores import Score
from odqs.method.context import EpisodeContext
from odqs.method.episode import play_episode
from odqs.scoring.pairs import Pairing
from odqs.tasks import Task
from odqs_pipelines import export
from odqs_pipelines.inputs import find_recipe, read_inputs
from odqs_pipelines.jobs.audit import Trial
from odqs_pipelines.jobs.evaluate import held_out
from tests.examples import recipe_named
from tests.exported import rows_of
from tests.stage import (
    PEARS,
    Scripted,
    agents_of,
    matching,
    played,
    recipe_with,
    simulated_episodes,
    stored_run,
)

WHERE, DULL, WHO = "Where do you live?", "Is it a gift?", "Who is it for?"
WRONG, RIGHT = "Answer: $6", "Answer: $14"
VAGUE = {"question": "What will shipping cost?", "notes": "I live in Toronto.", "reference": "$14"}
WHOLE = {"question": "What will shipping to Toronto cost?", "notes": "", "reference": "$14"}
KEYS = {
    "tasks.kind": "text",
    "tasks.options.grader": "exact",
    "dialogue.may_answer": True,
    "dialogue.explore": 0,
    "dialogue.turns": 2,
    "ask.candidates": 2,
    "ask.resamples": 0,
    "splits": {"train": 1},
}
METHODS = ["fixed", "adaptive"]


def engines(asks=(WHERE, DULL), able=True):
    """The student is right once it has heard of Toronto, if it is `able`."""

    def say(request, i):
        if "one short question" in request.messages[-1]["content"]:
            return asks[i]
        return RIGHT if able and "Toronto" in str(request.messages) else "Answer: $9"

    return {
        "student": Scripted(say),
        "teacher": matching(lambda q, facts: 0 if q == WHERE and facts else None),
    }


def play(row, logged, keys=None, **student):
    agents = agents_of(recipe := recipe_with(KEYS | (keys or {})), **engines(**student))
    task = Task("t", "0", agents.environment.read({k: v for k, v in row.items() if v}), logged)
    episode = asyncio.run(play_episode(EpisodeContext(task), agents))
    pairing = Pairing(recipe.pairs)
    losses = [pair for pair in pairing.comparisons(episode) if pair.reasons]
    return episode, (pairing.pairs(episode), losses), agents


def with_log(pairs):
    logged = [p for p in pairs if "logged" in (p.chosen.origin, p.rejected.origin)]
    return [(p.chosen.completion, p.rejected.completion) for p in logged]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("may_answer", [True, False])
def test_answer_that_came_too_early_is_rejected_for_a_question(method, may_answer):
    keys = {"score.method": method, "dialogue.may_answer": may_answer}
    episode, (pairs, _), _ = play(VAGUE, f"<think>Hm.</think>{WRONG}", keys)
    assert with_log(pairs) == [(WHERE, WRONG)]

    # The student's own episode is what it would have been.
    first, *later = episode.turns
    without = (replace(first, candidates=first.candidates[:-1]), *later)
    assert without == play(VAGUE, "", keys)[0].turns


@pytest.mark.parametrize("may_answer", [True, False])
def test_lucky_guess_is_on_neither_side(may_answer):
    episode, (pairs, losses), _ = play(VAGUE, RIGHT, {"dialogue.may_answer": may_answer})
    assert episode.turns[0].taken.question == WHERE
    assert with_log(pairs) == []
    reasons = [loss.reasons for loss in losses if loss.rejected.origin == "logged"]
    assert reasons == [("log_ahead",) if may_answer else ("tie",)]


def test_right_answer_does_not_win_a_task_that_needs_asking_though_no_question_helps():
    _, (pairs, _), _ = play(VAGUE, RIGHT, asks=(WHO, DULL))
    assert pairs == []


def test_right_answer_to_a_whole_request_is_chosen_where_the_student_has_none():
    episode, (pairs, _), _ = play(WHOLE, RIGHT, able=False)
    assert with_log(pairs) == [(RIGHT, "Answer: $9"), (RIGHT, WHERE), (RIGHT, DULL)]
    assert episode.turns[0].taken.origin == "rule"
    assert with_log(play(WHOLE, RIGHT)[1][0]) == []


def test_wrong_answer_to_a_whole_request_loses_to_a_right_one_and_not_to_a_question():
    assert with_log(play(WHOLE, WRONG)[1][0]) == [(RIGHT, WRONG)]


def test_question_is_played_and_may_be_on_either_side():
    assert with_log(play(VAGUE, WHO)[1][0]) == [(WHERE, WHO)]
    episode, (pairs, _), _ = play(VAGUE, WHERE, asks=(WHO, DULL))
    assert with_log(pairs) == [(WHERE, "Answer: $9"), (WHERE, WHO), (WHERE, DULL)]
    assert episode.dialogue_at(1)[0].reply == VAGUE["notes"]
    assert "logged" not in {candidate.origin for candidate in episode.turns[1].candidates}


@pytest.mark.parametrize(
    ("logged", "flag"),
    [
        (DULL, Flag.DUPLICATE),
        ("It is $14. Shall I order?", Flag.STATES_ANSWER),
        ("<think>", Flag.EMPTY),
    ],
)
def test_question_is_dropped_as_the_students_would_be(logged, flag):
    candidate = play(VAGUE, logged)[0].turns[0].candidates[-1]
    assert (candidate.origin, candidate.flags, candidate.score) == ("logged", (flag,), None)


@pytest.mark.parametrize(
    ("logged", "answers"),
    [
        (f"{WRONG}\n\nWould you like me to explain?", True),
        (f"{WRONG}. Do you want a worked example?", True),
        ("Sure. Would you like me to send it by air or by sea?", False),
        ("Would you like me to send it by air?", False),
        ("Sure. Where to? Want me to look it up?", False),
    ],
)
def test_offer_of_more_does_not_make_an_answer_a_question(logged, answers):
    assert play(VAGUE, logged)[0].turns[0].candidates[-1].is_logged_answer == answers


def test_answer_is_graded_where_every_question_was_dropped():
    episode, _, _ = play(VAGUE, WRONG, {"dialogue.may_answer": False}, asks=("Hello.", "Hi."))
    (turn,) = episode.turns
    assert (turn.candidates[-1].score.value, turn.taken, turn.asks) == (0, None, False)


@pytest.mark.parametrize("recipe", ["pir-math", "guess-number"])
def test_reply_that_a_kind_cannot_score_is_flagged(recipe):
    keys = {"tasks.limit": 1, "dialogue.turns": 1, "select": None}
    inputs = read_inputs(find_recipe(recipe_named(recipe), keys))
    tasks = [replace(task, logged_reply="Answer: 7") for task in inputs.tasks]
    said = Scripted(lambda r, i: "Why 1234?" if r.stop else "</think>Answer: 0", odds=lambda r: 0.0)
    roles = dict.fromkeys(inputs.recipe.roles, said)
    (episode,) = played(replace(inputs, tasks=tasks), **roles)
    assert episode.turns[0].candidates[-1].flags == (Flag.UNSCORABLE,)


@pytest.mark.parametrize("method", ["exact", *METHODS])
async def test_pair_with_a_tutor_covers_the_luck_of_its_reply(method):
    def say(request, i):
        if "one short question" in request.messages[-1]["content"]:
            return WHERE
        return "Answer: 18" if "Multiply" in str(request.messages) else "Answer: 9"

    recipe = recipe_with({"score.method": method, "ask.candidates": 1, "dialogue.turns": 1})
    student = Scripted(say, lambda request: float("Multiply" in str(request.messages)))
    agents = agents_of(recipe, student, Scripted(lambda r, i: "Multiply."))
    task = replace(PEARS, logged_reply="Answer: 12")
    (pair,) = Pairing(recipe.pairs).pairs(await play_episode(EpisodeContext(task), agents))
    assert (pair.rejected.completion, pair.score_rejected) == ("Answer: 12", 0)
    assert pair.covers_reply
    assert pair.expected_margin > 0.9


@pytest.mark.parametrize("may_answer", [True, False])
def test_useless_questions_seldom_reject_a_wrong_log_and_no_advice_says_to(tmp_path, may_answer):
    useless = simulated_recipe(write_tasks(tmp_path / "t.jsonl", 20), level=-1.0, spread=0.0)
    keys = {"score.method": "fixed", "reply.samples": 1, "dialogue.turns": 1, "select": None}
    keys |= {"dialogue.may_answer": may_answer, "dialogue.question_cost": 0}
    inputs = read_inputs(find_recipe(useless, keys | {"ask.instruction": "Ask."}))
    tasks = [replace(task, logged_reply="Answer: 5") for task in inputs.tasks]
    episodes = simulated_episodes(replace(inputs, tasks=tasks))
    run = stored_run(tmp_path / "run", inputs.recipe, episodes)

    summary = export(run)
    assert summary.quality.metrics[-1].estimate.value <= 0.1
    assert not summary.remedy
    loose = export(run, overrides={"pairs.must_beat_baseline": False})
    assert loose.quality.metrics[-1].estimate.value > 0.4


def test_partial_credit_is_no_pass_however_often_it_is_read():
    assert (Score.of_grade(0.5, 1).value, Score.of_grade(0.5, 5).value) == (0.5, 0)
    assert Score.of_grade(0.5, 1).pass_at(5) == 0


def test_close_lead_over_partial_credit_is_unsure():
    def say(request, i):
        if "one short question" in request.messages[-1]["content"]:
            return WHERE
        return RIGHT if "Toronto" in str(request.messages) and i < 16 else "Answer: $9"

    keys = {"ask.candidates": 1, "dialogue.question_cost": 0, "score.method": "fixed"}
    agents = agents_of(recipe_with(KEYS | keys), **engines() | {"student": Scripted(say)})
    grade = agents.environment.grade

    async def with_half_marks(task, attempt):
        return 0.5 if attempt == WRONG else await grade(task, attempt)

    agents.environment.grade = with_half_marks
    task = Task("t", "0", agents.environment.read(VAGUE), WRONG)
    episode = asyncio.run(play_episode(EpisodeContext(task), agents))
    (loss,) = Pairing(agents.recipe.pairs).comparisons(episode)
    assert loss.reasons == ("low_confidence",)
    # 16 of 25 against a half, under a flat prior.
    assert loss.confidence == pytest.approx(0.916, abs=0.03)


@pytest.mark.parametrize(
    ("row", "logged", "able", "lead"), [(VAGUE, WRONG, True, 0.8), (WHOLE, RIGHT, False, 1.2)]
)
def test_audit_grades_the_same_answer_again(row, logged, able, lead):
    episode, (pairs, _), agents = play(row, logged, able=able)
    pair = [p for p in pairs if p.turn == 0][-1]
    assert with_log([pair])
    assert asyncio.run(Trial.of(pair, episode, 1).replay(agents)).lead == pytest.approx(lead)


@pytest.fixture
def tickets(tmp_path):
    """A run on a sheet of tickets: four that were answered too early, and two whole ones."""
    rows = [VAGUE | {"logged_reply": WRONG, "product": "<b>tent</b>"}] * 4
    rows += [WHOLE | {"logged_reply": WRONG, "product": "mug"}] * 2
    rows = [r | {"question": f"{r['question']} ({n})", "ticket": n} for n, r in enumerate(rows)]
    with (sheet := tmp_path / "tickets.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    keys = {"tasks.source": str(sheet), "tasks.keep": "product, ticket", "dialogue.turns": 1}
    inputs = read_inputs(recipe_with(KEYS | keys))
    return stored_run(tmp_path / "run", inputs.recipe, played(inputs, **engines())), inputs.recipe


def test_rows_mark_the_logged_side(tickets):
    run, _ = tickets
    summary = export(run, where="origin_rejected == 'logged'", overrides={"pairs.replies": True})
    found = [
        (r["ticket"], r["origin_chosen"], r["reply_chosen"], r["rejected"][0]["content"])
        for r in rows_of(run, "dpo")
    ]
    assert found[:4] == [(n, "student", VAGUE["notes"], WRONG) for n in range(4)]
    # Of the two that prefer answering, the cap has room for one.
    assert [row[1:] for row in found[4:]] == [("rule", None, WRONG)]
    assert (summary.answering_pairs, summary.why_no_pair["over_answer_share"]) == (1, 1)
    assert {row["origin"] for row in rows_of(run, "kto") if not row["label"]} == {"logged"}


def test_report_counts_the_logs_and_is_split_by_a_kept_column(tickets):
    run, _ = tickets
    logged = export(run).quality.metrics[-1]
    assert logged.label == "Logged replies that a question beats"
    assert (logged.estimate.value, logged.count) == (4 / 6, 6)

    page = (run / "report.html").read_text()
    table = page.partition("<bdi>product</bdi>")[2].partition("</table>")[0]
    tent, mug = table.split("<tr>")[1:]
    assert "&lt;b&gt;tent" in tent
    assert (tent.count("<b>100%"), mug.count("<b>0%")) == (1, 1)


def test_evaluation_plays_no_logged_reply(tickets):
    run, recipe = tickets
    assert {task.logged_reply for task in held_out(recipe, None, "all")} == {""}
    export(run, where="product == 'mug'")
    tasks = held_out(recipe, run, "all")
    assert [(task.logged_reply, task.kept["product"]) for task in tasks] == [("", '"mug"')] * 2


@pytest.mark.parametrize("row", [VAGUE, WHOLE])
@pytest.mark.parametrize("logged", ["Shipping is $14, Jo!", "That comes to 14 dollars."])
def test_answer_that_exact_match_cannot_read_is_not_rejected(row, logged):
    episode, (pairs, _), _ = play(row, logged)
    last = episode.turns[0].candidates[-1]
    assert last.score.rate == 1 if last.score else last.flags == (Flag.UNREAD,)
    assert pairs
    assert with_log(pairs) == []


def test_wrong_answer_in_prose_is_rejected_under_exact_match():
    assert with_log(play(VAGUE, "It is $140.")[1][0]) == [(WHERE, "It is $140.")]


def test_card_does_not_call_the_users_own_facts_model_made(tmp_path):
    episode, _, agents = play(VAGUE, WRONG)
    card = (stored_run(tmp_path, agents.recipe, [episode]) / "README.md").read_text()
    assert "all model-made" not in card
    assert "so do the facts that replies state" in card
