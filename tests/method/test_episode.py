import asyncio
import re
from collections import Counter

import pytest

from benchmarks.judge import reading
from odqs.core.engine import Completion
from odqs.core.errors import ContextOverflow
from odqs.core.records import Flag, Usage
from odqs.method.context import EpisodeContext
from odqs.method.episode import play_episode
from odqs.scoring.pairs import Pairing
from odqs.tasks import Task
from tests.stage import PEARS, Scripted, agents_of, recipe_with

GOOD, DULL, ODD = "Which operation fits?", "What colour are they?", "Is it raining?"
HINT = "Multiply the layers by the pears in each."


def last(request):
    return request.messages[-1]["content"]


def is_ask(request):
    return "Ask me" in last(request)


def student(*questions, odds=None):
    """Asks `questions` in order, then new dull ones. It is right if it was last told HINT."""
    queue, fresh = list(questions), iter(range(100, 10_000))

    def say(request, i):
        if is_ask(request):
            return queue.pop(0) if queue else f"Is shelf {next(fresh)} wooden?"
        return "Answer: 18" if HINT in last(request) else "Answer: 9"

    return Scripted(say, odds or (lambda request: 0.9 if HINT in last(request) else 0.01))


def teacher(replies=None):
    replies = {GOOD: HINT} | (replies or {})
    return Scripted(lambda r, i: next((v for k, v in replies.items() if k in last(r)), "No idea."))


async def play(asking, replying, overrides=None, task=PEARS, number=0):
    keys = {
        "ask.candidates": 3,
        "dialogue.turns": 1,
        "dialogue.explore": 0,
        "score.method": "fixed",
    }
    agents = agents_of(recipe_with(keys | (overrides or {})), asking, replying)
    return await play_episode(EpisodeContext(task, play=number), agents)


def pairs_of(episode):
    return Pairing(recipe_with().pairs).pairs(episode)


@pytest.mark.parametrize("method", ["fixed", "adaptive", "exact"])
async def test_question_that_helps_is_chosen_and_followed(method):
    episode = await play(student(DULL, GOOD, ODD), teacher(), {"score.method": method})

    assert (episode.status, episode.reason, episode.method) == ("done", "solved", method)
    assert episode.turns[0].best == episode.turns[0].followed == 1
    pairs = pairs_of(episode)
    assert [(p.chosen.question, p.rejected.question) for p in pairs] == [(GOOD, DULL), (GOOD, ODD)]
    assert all(0.95 < p.confidence < 1 for p in pairs)


async def test_stored_prompt_is_the_one_that_the_student_saw():
    asking = student(DULL, GOOD, ODD)
    episode = await play(
        asking, teacher(), {"dialogue.turns": 2, "dialogue.stop_when_solved": False}
    )

    assert [turn.prompt for turn in episode.turns] == [
        r.messages for r in asking.requests if is_ask(r)
    ]
    assert [m["content"].split("\n")[0] for m in episode.turns[1].prompt[1:]] == [GOOD, HINT]


async def test_task_that_the_student_solves_is_skipped_before_any_question():
    solver, replying = Scripted(lambda r, i: "Answer: 18"), teacher()
    episode = await play(solver, replying)

    assert (episode.status, episode.reason) == ("skipped", "student_solves")
    assert len(solver.requests) == 1
    assert not replying.requests


@pytest.mark.parametrize(
    ("method", "right", "drawn", "status"),
    [("adaptive", 3, 5, "skipped"), ("adaptive", 1, 25, "done"), ("fixed", 3, 25, "skipped")],
)
async def test_first_score_stops_once_the_skip_is_certain(method, right, drawn, status):
    """Pass@5 is 0.504 with 3 of 25 right, and 0.367 with 2."""
    solver = Scripted(lambda r, i: GOOD if is_ask(r) else f"Answer: {18 if i < right else 9}")
    episode = await play(solver, teacher(), {"score.method": method})
    assert (episode.static.samples, episode.status) == (drawn, status)


@pytest.mark.parametrize("keep_all", [{"select": None}, {"select.student_score_below": None}])
async def test_null_selection_keeps_every_task(keep_all):
    solver = Scripted(lambda r, i: f"Is box {i + 40} full?" if is_ask(r) else "Answer: 18")
    assert len((await play(solver, teacher(), keep_all)).turns) == 1


@pytest.mark.parametrize(
    ("solution", "status"), [("Answer: 18", "done"), ("Answer: 17", "skipped")]
)
async def test_selection_can_require_that_the_teacher_solves(solution, status):
    replying = teacher({"step by step": solution})
    assert (await play(student(), replying, {"select.teacher_solves": True})).status == status


async def test_unusable_candidates_cost_no_reply_and_are_resampled():
    cut = Completion("What is the", cut_off=True)
    asking, replying = student(GOOD, "  which OPERATION fits ", " ", cut, DULL, ODD), teacher()
    (turn,) = (await play(asking, replying)).turns

    flags = [c.flags for c in turn.candidates]
    assert flags == [(), (Flag.DUPLICATE,), (Flag.EMPTY,), (Flag.CUT_OFF,), (), ()]
    assert [r.n for r in asking.requests if is_ask(r)] == [3, 2, 1]
    assert len({last(request) for request in replying.requests}) == 3
    assert [c.score is None for c in turn.candidates] == list(map(bool, flags))


async def test_questions_that_differ_in_an_operator_are_distinct():
    (turn,) = (await play(student("Is it 3 + 6?", "Is it 3 * 6?", ODD), teacher())).turns
    assert not any(Flag.DUPLICATE in c.flags for c in turn.candidates)


async def test_student_that_only_repeats_itself_ends_the_episode_within_the_bound():
    parrot = Scripted(lambda r, i: DULL if is_ask(r) else "Answer: 9")
    episode = await play(parrot, teacher(), {"dialogue.turns": 5})

    assert episode.reason == "no_candidates"
    assert [c.flags for c in episode.turns[1].candidates] == [(Flag.REPEAT,)] * 9


async def test_leaked_reply_is_asked_for_once_more_and_never_chosen():
    replying = teacher({GOOD: f"{HINT} That gives 18."})
    episode = await play(student(GOOD, DULL, ODD), replying, {"dialogue.explore": 1})

    leaked = episode.turns[0].candidates[0]
    assert (leaked.flags, leaked.score, len(leaked.replies)) == ((Flag.LEAK,), None, 2)
    assert 0 not in (episode.turns[0].best, episode.turns[0].followed)
    first, second = (r for r in replying.requests if GOOD in last(r))
    assert first.messages != second.messages  # or at temperature 0 it would only repeat


async def test_clean_second_reply_is_scored():
    replying = Scripted(lambda r, i: HINT if "hint only" in last(r) else "There are 18 pears.")
    candidate = (await play(student(GOOD), replying)).turns[0].candidates[0]
    assert (candidate.flags, candidate.exchanges[0].reply, candidate.score.value) == ((), HINT, 1)


async def test_kept_leaks_are_scored_and_stay_flagged():
    replying = teacher({GOOD: f"{HINT} That gives 18."})
    episode = await play(student(GOOD, DULL, ODD), replying, {"dialogue.leaks": "keep"})

    assert [p.chosen.flags for p in pairs_of(episode)] == [(Flag.LEAK,)] * 2
    assert not any(reply.again for c in episode.turns[0].candidates for reply in c.replies)


async def test_question_that_states_or_asks_for_the_answer_gets_no_reply():
    replying = teacher()
    (turn,) = (await play(student("Is the answer 18?", "What is the answer?"), replying)).turns

    assert [c.flags for c in turn.candidates[:2]] == [(Flag.STATES_ANSWER,), (Flag.ASKS_ANSWER,)]
    assert not any("the answer" in last(r) for r in replying.requests)


async def test_empty_reply_is_flagged_and_unscored():
    candidate = (await play(student(GOOD), teacher({GOOD: " "}))).turns[0].candidates[0]
    assert (candidate.flags, candidate.score) == ((Flag.NO_REPLY,), None)


async def test_each_role_sees_only_what_it_may():
    task = Task("t", "0", {**PEARS.fields, "notes": "The basket is wicker."})
    asking = student(Completion(GOOD, reasoning="student-thought"))
    replying = teacher({GOOD: Completion(HINT, reasoning="teacher-thought: 18")})
    keys = {"dialogue.turns": 2, "dialogue.stop_when_solved": False, "reply.thinking": True}
    episode = await play(asking, replying, keys, task)

    seen = ["".join(str(r.messages) for r in role.requests) for role in (asking, replying)]
    assert not re.search("wicker|thought|18", seen[0])
    assert "wicker" in seen[1]
    assert not re.search("thought|18", seen[1])
    candidate = episode.turns[0].candidates[0]
    assert (candidate.reasoning, candidate.flags) == ("student-thought", ())
    assert candidate.replies[0].reasoning == "teacher-thought: 18"
    assert {r.thinking for r in asking.requests} == {False}
    assert {r.thinking for r in replying.requests} == {True}


async def test_explore_follows_another_candidate_at_its_rate():
    keys = {"dialogue.explore": 0.3, "score.method": "exact"}
    episodes = [await play(student(GOOD, DULL, ODD), teacher(), keys, number=n) for n in range(300)]
    followed = Counter(episode.turns[0].followed for episode in episodes)
    assert 185 < followed[0] < 235
    assert min(followed[1], followed[2]) > 25


async def test_no_two_requests_share_a_seed_and_a_replay_repeats_them():
    async def seeds(number):
        asking, replying = student(), teacher()
        await play(asking, replying, {"dialogue.turns": 3}, number=number)
        return [r.seed for r in asking.requests + replying.requests]

    first, second = await seeds(0), await seeds(1)
    assert len(set(first + second)) == len(first + second)
    assert await seeds(0) == first


async def test_dialogue_that_outgrows_the_context_keeps_its_turns():
    asking = student()
    say = asking.say

    def cramped(request, i):
        if len(request.messages) > 5:
            raise ContextOverflow
        return say(request, i)

    asking.say = cramped
    episode = await play(asking, teacher(), {"dialogue.turns": 5})
    assert (episode.status, episode.reason, len(episode.turns)) == ("done", "context_full", 2)


async def test_engine_error_is_raised_and_cancels_the_other_replies():
    cancelled = []

    class Broken:
        async def sample(self, request):
            if read := reading(request.messages):
                return [Completion(read)], Usage()
            if GOOD in last(request):
                raise RuntimeError("boom")
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.append(request)

    with pytest.raises(RuntimeError, match="boom"):
        await play(student(DULL, ODD, GOOD), Broken())
    await asyncio.sleep(0)
    assert len(cancelled) == 2


async def test_exact_score_is_reused_as_the_next_baseline():
    asking = student(odds=lambda request: len(request.messages) / 100)
    episode = await play(asking, teacher(), {"score.method": "auto", "dialogue.turns": 3})

    assert [turn.baseline.rate for turn in episode.turns] == [0.01, 0.03, 0.05]
    assert episode.usage["attempt"].requests == 1 + 3 * 3


@pytest.mark.parametrize(
    ("keys", "answer"),
    [
        ({"attempt.style": "reasoned"}, "18"),
        ({"attempt.thinking": True}, "18"),
        ({"student.engine": "openai"}, "18"),
        ({}, r"\frac{3}{4}"),
    ],
)
async def test_exact_gives_way_to_sampling_where_it_cannot_be_right(keys, answer):
    task = Task("t", "0", {**PEARS.fields, "answer": answer})
    episode = await play(student(), teacher(), {"score.method": "exact", **keys}, task)
    assert (episode.method, episode.turns[0].baseline.samples) == ("adaptive", 25)


async def test_identical_attempts_are_graded_once(monkeypatch):
    from odqs.environments.math import MathEnvironment

    graded = []

    async def grade(self, task, attempt):
        graded.append(attempt)
        return 0.0

    monkeypatch.setattr(MathEnvironment, "grade", grade)
    await play(student(GOOD), teacher())
    assert graded == ["Answer: 9", "Answer: 18"]


async def test_code_task_is_played_with_its_tests_hidden():
    recipe = recipe_with({"tasks.kind": "code", "dialogue.turns": 1, "ask.candidates": 3})
    solution = "```python\ndef triple(n):\n    return 3 * n\n```"
    questions = [GOOD, DULL, ODD]

    def say(request, i):
        if is_ask(request):
            return questions[i]
        return solution if HINT in last(request) else solution.replace("3 *", "4 +")

    asking, replying = Scripted(say), teacher({ODD: solution})
    agents = agents_of(recipe, asking, replying)
    row = {
        "question": "Scale a number.",
        "tests": ["assert triple(2) == 6", "assert triple(77) == 231"],
    }
    episode = await play_episode(
        EpisodeContext(Task("t", "0", agents.environment.read(row))), agents
    )

    assert [(p.chosen.question, p.rejected.question) for p in pairs_of(episode)] == [(GOOD, DULL)]
    assert episode.turns[0].candidates[2].flags == (Flag.LEAK,)
    seen = "".join(str(r.messages) for r in asking.requests + replying.requests)
    assert "triple(2)" in seen
    assert "231" not in seen

    broken = agents.environment.read(row | {"reference": "def triple(n):\n    return n"})
    skipped = await play_episode(EpisodeContext(Task("u", "1", broken)), agents)
    assert (skipped.status, skipped.reason) == ("skipped", "reference_fails")


async def test_reply_that_is_cut_off_is_never_scored():
    replying = Scripted(lambda r, i: Completion(HINT, cut_off=GOOD in last(r)))
    episode = await play(student(DULL, GOOD, ODD), replying)
    cut = episode.turns[0].candidates[1]
    assert (cut.flags, cut.score, cut.replies[0].scored) == ((Flag.REPLY_CUT_OFF,), None, False)


async def test_solution_that_is_cut_off_is_not_the_teachers_failure():
    solving = Scripted(lambda r, i: Completion("First, 3 layers of", cut_off=True))
    episode = await play(student(DULL), solving, {"select.teacher_solves": True})
    assert (episode.status, episode.reason) == ("skipped", "solution_cut_off")
