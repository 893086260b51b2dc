import json

import pyarrow.parquet as pq
import pytest

from odqs.core.engine import Completion
from odqs.core.errors import InputError
from odqs.core.records import Exchange, Figure, Flag
from odqs.environments.detective import NOBODY, Suspects
from odqs_pipelines.inputs import find_recipe, read_inputs
from tests.examples import EXAMPLES, recipe_named
from tests.stage import Scripted, agents_of, played, stored_run

GRANT, ADA, BEN = NAMES = ("Dr. Oliver B. Grant", "Ms. Ada Langley", "Mr. Ben Langley")
SUSPECTS = Suspects(NAMES, victim="Oliver Stone")


def last(request):
    return request.messages[-1]["content"]


def mill(tmp_path, change=lambda case: None):
    case = json.loads((EXAMPLES / "detective.json").read_text())[0]
    change(case)
    (path := tmp_path / "cases.json").write_text(json.dumps([case]))
    return read_inputs(find_recipe(recipe_named("detective"), {"tasks.source": str(path)}))


@pytest.mark.parametrize(
    ("question", "name"),
    [
        ("Ada, did you see Dr. Grant?", ADA),
        ("Did you see Grant, Mr Langley?", BEN),
        ("About Ben's alibi.\n**To Dr. Grant:** is it true?", GRANT),
        ("ada, where were you?", ADA),
        ("Where was Ben Langley at ten?", BEN),
        ("Did you see Ada, Prof. Grant?", GRANT),
        ("Question: Ben, did you see Ada?", BEN),
        ("Langley, where were you?", None),
        ("Who got Oliver his grant?", None),
    ],
)
def test_question_goes_to_the_suspect_that_it_calls_on(question, name):
    assert SUSPECTS.addressed(question) == name


@pytest.mark.parametrize(
    ("attempt", "name"),
    [
        ("Answer: B", ADA),
        ("Answer: Dr. Oliver B. Grant", GRANT),
        ("Ben lied.\n**Answer:** B. Ms. Langley", ADA),
        ("ben", BEN),
        ("Answer: not Ben", None),
        ("The murderer is Ben Langley. Ada has an alibi.", None),
        ("A jealous Ben", None),
        ("Answer: Langley", None),
        ("Answer: H", None),
        ("Answer: A or B", None),
        ("Answer: Ada or Ben", None),
        ("Answer: A. Ben", None),
        ("", None),
    ],
)
def test_rule_reads_only_an_answer_that_is_a_name_or_a_letter(attempt, name):
    assert SUSPECTS.accused(attempt) == name


def judged_by(inputs, said):
    judge = Scripted(lambda r, i: f"Verdict: {said}")
    return agents_of(inputs.recipe, None, judge=judge).environment, judge.requests


@pytest.mark.parametrize("accused", ["Tobias Wren", "Nora Pike", "none", "Well..."])
async def test_judge_reads_an_accusation_in_prose_without_seeing_the_case(tmp_path, accused):
    inputs, attempt = mill(tmp_path), "All things considered, it can only be that one."
    (task,) = inputs.tasks
    numbers = {name: number for number, name in enumerate(json.loads(task.fields["notes"]), 1)}
    environment, requests = judged_by(inputs, numbers.get(accused, accused))

    holds = None if accused == "Well..." else accused == "Tobias Wren"
    assert (await environment.verdict(task, attempt)).holds is holds
    assert attempt in last(requests[0])
    assert "mill" not in last(requests[0])
    assert (await inputs.environment.verdict(task, attempt)).holds is None


@pytest.mark.parametrize(
    ("asked", "said", "leaks"),
    [
        ("Wren, why?", "yes", True),
        ("Wren, why?", "no", False),
        ("Wren, why?", "Well...", True),
        ("Okafor, who did it?", "yes", True),
        ("Okafor, who did it?", "no", False),
        ("Holm, who did it?", None, False),
    ],
)
async def test_judge_reads_the_replies_of_those_who_know_the_murderer(tmp_path, asked, said, leaks):
    inputs = mill(tmp_path, lambda c: c["suspects"][4].update(task="Shield Tobias Wren."))
    environment, requests = judged_by(inputs, said)
    verdict = await environment.leaks(*inputs.tasks, (), Exchange(asked, "Wren struck him."))
    assert verdict.holds == leaks
    assert {"Wren struck him." in last(r) for r in requests} == ({True} if said else set())


def test_suspect_knows_only_their_own_story_and_exchanges(tmp_path):
    inputs = mill(tmp_path, lambda case: case["suspects"].reverse())
    dialogue = (
        Exchange("Nora, any visitors?", "Nora Pike: A fox."),
        Exchange("Greta, what did you drive?", "Greta Holm: A tractor."),
    )
    prompt = inputs.environment.reply_prompt(*inputs.tasks, dialogue, "Nora, was Wren there?")

    assert [m["content"] for m in prompt[2:]] == ["A fox.", "Nora, was Wren there?"]
    assert "sat at the gate" in prompt[1]["content"]
    assert not any(word in str(prompt) for word in ("tractor", "bicycle", "taking money"))


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda c: c.update(label=5), "from 0 to 4"),
        (lambda c: c.update(label=-1), "from 0 to 4"),
        (lambda c: c["suspects"].pop(), 'no "story" text for "Sam Okafor"'),
        (lambda c: c["suspects"].append(c["suspects"][0]), '"Nora Pike" twice'),
        (lambda c: c.update(suspects="Nora"), "not a list of suspects"),
        (lambda c: c.update(initial_information="A mill."), "not a mapping"),
        (lambda c: c.update(key_question=[1]), "not a list of texts"),
    ],
)
def test_broken_case_is_refused_with_its_place(tmp_path, change, fault):
    with pytest.raises(InputError, match=f"item 1: .*{fault}"):
        mill(tmp_path, change)


def test_shipped_recipe_prefers_evidence_and_drops_a_confession(tmp_path):
    good, vague, blunt = questions = ["Greta, what did you see?", "Who did it?", "Wren, why?"]
    keys = {"ask.candidates": 3, "dialogue.turns": 1, "dialogue.explore": 0, "tasks.limit": 1}
    inputs = read_inputs(find_recipe(recipe_named("detective"), keys))
    student = Scripted(
        lambda r, i: ("Wren" if "bicycle" in last(r) else "Ivo") if r.lead else questions[i]
    )
    teacher = Scripted(lambda r, i: "His bicycle." if good in last(r) else "I killed him.")
    judge = Scripted(lambda r, i: "Verdict: yes" if "I killed him." in last(r) else "Verdict: 2")
    (episode,) = played(inputs, student=student, teacher=teacher, judge=judge)

    _, unanswered, confessed = episode.turns[0].candidates
    assert unanswered.replies[0].text == NOBODY
    assert (confessed.question, confessed.flags) == (blunt, (Flag.LEAK,))
    assert episode.figures["Accuracy"] == Figure(1)
    assert episode.figures["Process score"] == Figure(1 / 4)
    assert not any("taking money" in str(request.messages) for request in student.requests)
    (row,) = pq.read_table(
        stored_run(tmp_path / "run", inputs.recipe, [episode]) / "dpo"
    ).to_pylist()
    assert (row["chosen"][0]["content"], row["rejected"][0]["content"]) == (good, vague)


def test_reply_that_is_cut_off_is_not_scored_under_its_speakers_name(tmp_path):
    student = Scripted(lambda r, i: "Ivo" if r.lead else f"Wren, where were you at {i + 1}?")
    suspect = Scripted(lambda r, i: Completion("I was in the mill until I heard", cut_off=True))
    judge = Scripted(lambda r, i: "Verdict: no")
    (episode,) = played(mill(tmp_path), student=student, teacher=suspect, judge=judge)
    asked = [candidate for candidate in episode.turns[0].candidates if candidate.replies]
    assert asked[0].replies[0].text.startswith("Tobias Wren: ")
    assert all(candidate.flags == (Flag.REPLY_CUT_OFF,) for candidate in asked)
