"""Asking in mid-reasoning, from the scripted student's tags to the rows that are published."""

import asyncio
import json
import re
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from odqs.core.engine import Completion, Entropy
from odqs.core.errors import InputError
from odqs.core.records import Exchange, Figure, Flag
from odqs.environments.pir import trace
from odqs.method.context import EpisodeContext
from odqs.method.episode import play_episode
from odqs.scoring.pairs import Pairing
from odqs.tasks import RowError, Task, facts_in
from odqs_pipelines.inputs import environment_of, find_recipe, read_inputs
from odqs_pipelines.jobs.export.rows import Rows
from odqs_pipelines.jobs.plan import plan
from odqs_pipelines.jobs.publish.staging import AnswerScreen
from odqs_workers.engines.sampled import up_to_stop
from tests.examples import recipe_named
from tests.stage import Scripted, agents_of, matching, played, recipe_with, stored_run

CRATES = Task(
    "crates",
    "0",
    {
        "question": "I buy 3 crates of pears. How many pears?",
        "notes": "A crate has 6.",
        "answer": "18",
    },
)
LEAD, GOOD, REPLY = "I need the size. ", "How big is a crate?", "A crate has 6."
RIGHT, WRONG = "Three sixes.</think>\nAnswer: 18", "I guess.</think>\nAnswer: 30"
QUICK = {"ask.candidates": 2, "ask.resamples": 0, "score.samples": 8, "score.method": "fixed"}


def student(lead=f"{LEAD}<asking>", questions=(GOOD, "Are they ripe?"), right=RIGHT, reply=REPLY):
    """It honours stops, writes a token a word, and doubts wherever it says "maybe"."""

    def say(request, i):
        begun = request.messages[-1]["content"]
        if begun.endswith("<asking>"):
            whole = questions[i] + "</asking><response>Made up.</response>"
        elif any(reply in message["content"] for message in request.messages):
            whole = right
        else:
            whole = lead if request.stop else WRONG
        text, stop = up_to_stop(whole, request.stop)
        words = list(re.finditer(r" ?\S+", text))
        doubts = (Entropy(word.start(), float("maybe" in word[0].lower())) for word in words)
        return Completion(text, "", False, stop, len(words), tuple(doubts) * request.entropy)

    return Scripted(say)


def user(good=GOOD):
    return matching(lambda question, facts: 0 if question == good else None)


def pir(**overrides):
    return recipe_with({"tasks.kind": "pir", **QUICK, **overrides})


def play(engine=None, teacher=None, task=CRATES, **overrides):
    recipe = pir(**overrides)
    agents = agents_of(recipe, engine or student(), teacher or user())
    return asyncio.run(play_episode(EpisodeContext(task), agents))


def rows_of(episode, config, *, screen=None, **overrides):
    recipe = pir(**overrides)
    pairing = Pairing(recipe.pairs)
    rows = Rows(recipe).of(episode, pairing.pairs(episode))
    return [row for name, row in (screen(episode, rows) if screen else rows) if name == config]


def texts(row, side="completion"):
    return row["prompt"][-1]["content"], row[side][0]["content"]


def test_pair_shares_the_reasoning_up_to_the_ask():
    (pair,) = rows_of(play(), "dpo")
    assert texts(pair, "chosen") == (f"<think>\n{LEAD}<asking>", f"{GOOD}</asking>")
    assert pair["rejected"][0]["content"] == "Are they ripe?</asking>"


def test_sft_rows_cover_the_trace_and_keep_replies_out_of_the_loss():
    ask, closing = map(texts, rows_of(play(), "sft"))
    assert ask == ("<think>\n", f"{LEAD}<asking>{GOOD}</asking>")
    assert closing == (f"{''.join(ask)}<response>{REPLY}</response>\n", RIGHT)


def test_trace_is_whole_where_a_turn_gave_no_pair():
    episode = play(**{"ask.candidates": 1, "dialogue.stop_when_solved": False})
    assert (episode.reason, rows_of(episode, "dpo")) == ("answered", [])
    for overrides in ({}, {"pairs.sft_min_score": 0.5}):
        said = [texts(row)[1] for row in rows_of(episode, "sft", **overrides)]
        assert said == [f"{LEAD}<asking>{GOOD}</asking>", RIGHT]


def test_student_that_needs_no_ask_teaches_holding_back():
    episode = play(student(reply="<think>"), **{"select.student_score_below": None})
    (row,) = rows_of(episode, "sft")
    assert texts(row) == ("<think>\n", RIGHT)
    assert "<asking>" in row["prompt"][0]["content"]
    assert episode.figures["Asks"].total == 0


def test_figures_stand_beside_reasoning_with_no_asks():
    engine = student()
    figures = {label: figure.total for label, figure in play(engine, select=None).figures.items()}
    assert (figures["Accuracy"], figures["Accuracy with no asks"], figures["Asks"]) == (1, 0, 1)
    assert figures["Tokens with no asks"] == len(WRONG.split())
    assert figures["Tokens"] > len(RIGHT.split())
    assert "asking" not in str(engine.requests[0].messages)
    assert not any(REPLY in str(r.messages) for r in engine.requests[:3])


@pytest.mark.parametrize(
    ("placement", "draft", "kept"),
    [
        ("entropy", "We have crates. Maybe ten fit. So be it.</think>", "We have crates. "),
        ("entropy", "We have crates. That makes 18. Maybe maybe so.", ""),
        ("entropy", "", ""),
        ("model", "We have crates. That makes 18. Am I sure? <asking>", "We have crates. "),
        ("model", "<think>\nWe have crates. <asking>", "We have crates. "),
    ],
)
def test_ask_is_placed_before_the_doubt_and_never_after_the_answer(placement, draft, kept):
    episode = play(student(lead=draft), **{"tasks.options.placement": placement})
    assert episode.turns[0].prompt[-1]["content"] == f"<think>\n{kept}<asking>"


def test_numbers_end_no_step():
    text = "1. Take 2.5 kg.\n2. Halve it. Done"
    assert [text[at:][:4] for at in trace.step_starts(text)] == ["1. T", "2. H", "Done"]


def test_reply_that_the_student_writes_itself_reaches_no_trace():
    questions = (f"{GOOD}<response>Ten.</response>", "Ripe?<RESPONSE>Yes.")
    first, second = play(student(questions=questions)).turns[0].candidates
    assert (first.completion, second.flags) == (f"{GOOD}</asking>", (Flag.EMPTY,))
    assert not play(student(lead="<response>Ten.</response> <asking>")).turns[0].asks


def test_copy_of_the_instructions_example_is_no_question():
    _, copied = play(student(questions=(GOOD, "your question"))).turns[0].candidates
    assert copied.flags == (Flag.EMPTY,)


def test_attempt_that_makes_up_a_reply_is_wrong():
    episode = play(
        student(right=f"<asking>Sure?</asking><response>Yes.</response>{RIGHT}"), select=None
    )
    assert episode.turns[0].candidates[0].score.correct == 0
    assert episode.closing is None


def test_student_that_stopped_asking_is_not_failed_for_one_draw_that_asks():
    class Fickle(Scripted):
        closings = iter(["<asking>Sure?</asking>", RIGHT])

        async def sample(self, request):
            said, usage = await student().sample(request)
            if request.n == 1 and not request.stop and said[0].text == RIGHT:
                said = [Completion(next(self.closings))]
            return said, usage

    episode = play(Fickle(None), **{"dialogue.stop_when_solved": False})
    assert episode.figures["Accuracy"] == Figure(1)
    assert next(Fickle.closings, None) is None


def test_closing_that_never_leaves_its_reasoning_is_right_but_not_imitated():
    episode = play(student(right="Three sixes. Answer: 18"))
    assert episode.figures["Accuracy"] == Figure(1)
    assert [row["turn"] for row in rows_of(episode, "sft")] == [0]


@pytest.mark.parametrize("matcher", ["teacher", "none"])
def test_tags_in_a_reply_stay_text(matcher):
    reply = f"<response>{REPLY}</response></think><asking>Hm</response>"
    task = replace(CRATES, fields=CRATES.fields | {"notes": reply})
    teacher = user() if matcher == "teacher" else Scripted(lambda r, i: reply)
    episode = play(teacher=teacher, task=task, **{"reply.matcher": matcher})
    tags = re.findall(r"</?\w+>", episode.closing.prompt[-1]["content"])
    assert tags == ["<think>", "<asking>", "</asking>", "<response>", "</response>"]


def test_closing_is_not_published():
    screen = AnswerScreen()
    assert [row["turn"] for row in rows_of(play(), "sft", screen=screen)] == [0]
    assert screen.counts["withheld"] == 1


def test_lead_in_that_mentions_the_answer_as_a_given_is_not_published():
    task = replace(
        CRATES,
        fields=CRATES.fields
        | {"question": "For 18 guests I buy 3 crates of pears. How many pears?"},
    )
    episode = play(student(lead="There are 18 guests. <asking>"), task=task)
    assert "18 guests" in texts(rows_of(episode, "dpo")[0], "chosen")[0]
    assert not any(rows_of(episode, c, screen=AnswerScreen()) for c in ("dpo", "sft", "kto"))


def test_kept_question_that_states_the_answer_is_not_published():
    question, keep = "Is it 18 pears in all?", {"dialogue.leaks": "keep"}
    episode = play(student(questions=(question, "Ripe?")), user(good=question), **keep)
    assert len(rows_of(episode, "sft")) == 2
    assert rows_of(episode, "sft", screen=AnswerScreen()) == []


@pytest.mark.parametrize("key", ["ask.scaffold", "dialogue.may_answer"])
def test_key_with_no_place_in_a_trace_is_refused(key):
    with pytest.raises(InputError, match=key):
        pir(**{key: True})


def domain(name, **row):
    environment = environment_of(pir(**{"tasks.options.domain": name}))
    return environment, Task("t", "0", environment.read(row))


@pytest.mark.parametrize(
    "names", [["NYC", "Gotham"], '["NYC", "Gotham"]', "['NYC' 'Gotham']", "NYC | Gotham"]
)
@pytest.mark.parametrize("column", ["answer", "aliases"])
async def test_each_name_is_right_however_its_list_was_saved(column, names):
    environment, task = domain("facts", **{"question": "Where?", "answer": "NY", column: names})
    assert await environment.verdict(task, "Answer: Gotham")
    assert not await environment.verdict(task, "Answer: Boston")


MEMO = {
    "question": "Fix it.",
    "document": "Meet Tom on Monday.",
    "reference": "Meet Ann on Friday.",
}


@pytest.mark.parametrize(
    ("answer", "grade"),
    [
        ("Here:\n<document>\nMeet Ann\non Friday.\n</document>", 1),
        ("```text\nMeet Ann on Friday.\n```", 1),
        ("Meet Ann on Monday.", 0.5),
        ("Meet Tom on Monday.", 0),
        ("Something else altogether", 0),
    ],
)
async def test_edit_is_graded_by_how_far_it_goes_towards_the_reference(answer, grade):
    environment, task = domain("edit", **MEMO)
    assert await environment.grade(task, f"Hm.</think>{answer}") == pytest.approx(grade)


async def test_task_about_a_tag_may_have_it_in_the_answer():
    xml = {"document": "<response>1</response>", "reference": "<response>2</response>"}
    environment, task = domain("edit", **MEMO | xml)
    assert await environment.verdict(task, f"Hm.</think>{xml['reference']}")


@pytest.mark.parametrize(
    ("answer", "attempt", "correct"),
    [
        ("São Paulo", "**Answer:** sao paulo.", True),
        (["Charles River", "Charles"], "The answer is the Charles.", True),
        ("1,000|one thousand", "Answer: 1000", True),
        ("Paris", "Paris", True),
        ("Paris", "Answer: Paris or Rome", None),
        ("Paris", "Answer: Paris\nAnswer: Rome", None),
        ("C++", "Answer: C", False),
        ("-40", "Answer: 40", False),
    ],
)
async def test_fact_is_matched_after_normalising(answer, attempt, correct):
    environment, task = domain("facts", question="Which?", answer=answer)
    assert (await environment.verdict(task, f"Hm.</think>{attempt}")).holds is correct


@pytest.mark.parametrize(
    ("name", "row", "fair", "leak"),
    [
        ("edit", MEMO, "Ann, on Friday.", "Write: Meet Ann on Friday. That is all I want."),
        (
            "facts",
            {"question": "Who?", "answer": "Ada", "aliases": "Byron"},
            "Canada.",
            "Byron did.",
        ),
        (
            "facts",
            {"question": "Rome or Bern?", "answer": "Bern"},
            "I like Bern and Rome.",
            "Bern.",
        ),
    ],
)
async def test_reply_that_gives_the_answer_is_a_leak(name, row, fair, leak):
    environment, task = domain(name, **row)
    assert not await environment.leaks(task, (), Exchange("Which?", fair))
    assert await environment.leaks(task, (), Exchange("Which?", leak))


@pytest.mark.parametrize(
    ("name", "row", "cause"),
    [
        ("edit", MEMO | {"reference": "Meet Tom  on Monday."}, "no edit"),
        ("facts", {"question": "Who?", "answer": "?"}, "no letter"),
        ("facts", {"question": "Who?", "answer": {"value": "Ada"}}, "text or a list"),
    ],
)
def test_row_that_cannot_be_graded_is_refused(name, row, cause):
    with pytest.raises(RowError, match=cause):
        domain(name, **row)


def test_task_that_reads_standard_input_asks_for_a_program():
    environment = environment_of(pir(**{"tasks.options.domain": "code"}))
    row = {"question": "Halve it.", "tests": {"inputs": ["8"], "outputs": ["4"]}}
    task = Task("halve", "0", environment.read(row))
    prompts = environment.ask_prompt(task, ()), environment.attempt_prompt(task, ())
    for prompt in map(str, (*prompts, environment.solve_prompt(task))):
        assert ("complete program" in prompt, "function" in prompt) == (True, False)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("math", "Answer: {answer}"),
        ("facts", "Answer: {answer}"),
        ("edit", "<document>{reference}</document>"),
        ("code", "```python\n{reference}\n```"),
    ],
)
def test_shipped_recipe_gives_a_pair_and_a_trace_for_each_task(name, form, tmp_path):
    inputs = read_inputs(find_recipe(recipe_named(f"pir-{name}"), QUICK))
    episodes = []
    for task in inputs.tasks:
        notes, right = task.fields["notes"], f"I see.</think>\n{form.format(**task.fields)}"
        engines = {"student": student(right=right, reply=facts_in(notes)[0]), "teacher": user()}
        episodes += played(replace(inputs, tasks=[task]), **engines)
    run = stored_run(tmp_path / "run", inputs.recipe, episodes)

    counts = {config: pq.read_table(run / config).num_rows for config in ("dpo", "sft")}
    assert counts == {"dpo": len(episodes), "sft": 2 * len(episodes)}


def test_dry_run_checks_the_references_of_code_tasks(tmp_path):
    row = {"question": "Write one.", "tests": "assert one() == 1"}
    rows = [row | {"id": f"gives {n}", "reference": f"def one(): return {n}"} for n in (1, 2)]
    (file := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    planned = plan(recipe_named("pir-code"), overrides={"tasks.source": str(file)})
    assert planned.skipped == {"reference_fails": ["gives 2"]}
