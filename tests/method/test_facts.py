"""Replies from facts, and scores of states, through whole episodes."""

import json
from collections import Counter

import pytest

from benchmarks.facts import DIALS, LockEngine, by_dial, lock, needed
from odqs import InputError
from odqs.core.records import Flag
from odqs.scoring.pairs import Pairing
from odqs_pipelines import export, grade, plan
from odqs_pipelines.inputs import find_recipe, read_inputs
from tests.exported import rows_of
from tests.stage import MINIMAL, Scripted, matching, played, stored_run

FIRST, SECOND = needed(0)
SPARE = next(dial for dial in DIALS if dial not in needed(0))
DULL = "Is it raining?"
METHODS = ["exact", "fixed", "adaptive"]


def about(dial):
    return f"What does the {dial} dial show?"


def by_colour(question, facts):
    return next((i for i, fact in enumerate(facts) if fact.split()[1] in question), None)


def student(*questions):
    """Asks these, and is right exactly when it has both needed facts."""
    lock_ = LockEngine(low=0, high=1)

    def say(request, i):
        n, rate = lock_._rate(request)
        return f"Answer: {7_000 + n if rate else 0}" if request.lead else questions[i]

    return Scripted(say, lambda request: lock_._rate(request)[1])


def inputs_of(tmp_path, rows=None, keys=None, **sections):
    path = tmp_path / "tasks.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows or [lock(0)]))
    given = {"tasks.source": str(path), "ask.resamples": 0, "dialogue.explore": 0}
    return read_inputs(find_recipe(MINIMAL | sections, given | (keys or {})))


def play(tmp_path, *questions, rows=None, teacher=None, **keys):
    inputs = inputs_of(tmp_path, rows, {"ask.candidates": len(questions)} | keys)
    asking = student(*questions)
    episodes = played(inputs, student=asking, teacher=teacher or matching(by_colour))
    pairs = Pairing(inputs.recipe.pairs).pairs(episodes[0])
    return episodes, [(p.turn, p.chosen.completion, p.rejected.completion) for p in pairs], asking


@pytest.mark.parametrize(
    "cell",
    [
        ["It is red.", "It is May."],
        '["It is red.","It is May."]',
        "['It is red.','It is May.']",
        "- It is red.\r\n- It is May.",
        "1. It is red. 2. It is May.",
        "It is red. It is May.",
        [{"text": "It is red.", "topic": "colour"}, "It is May.", None],
    ],
)
def test_facts_are_read_however_they_were_saved(tmp_path, cell):
    inputs = inputs_of(tmp_path, [lock(0) | {"facts": cell}])
    (task,) = inputs.tasks
    assert [f.text for f in inputs.environment.known_facts(task)] == ["It is red.", "It is May."]


def test_prompt_that_asks_for_fixed_words_is_paired_with_them(tmp_path):
    row = lock(0) | {"question": f"Lock 0. {' '.join(lock(0)['facts'])} What is its code?"}
    keys = {"ask.instruction": 'Ask one short question, or say only "I can answer now."'}
    _, pairs, _ = play(tmp_path, DULL, about(SPARE), rows=[row], **keys)
    assert {chosen for _, chosen, _ in pairs} == {"I can answer now."}


def test_reply_is_the_fact_word_for_word_or_else_a_fixed_one(tmp_path):
    (episode,), _, _ = play(tmp_path, about(FIRST), DULL)
    _, good, dull = episode.turns[0].candidates
    assert (*good.facts, good.replies[0].text) == (DIALS.index(FIRST), f"The {FIRST} dial shows Q.")
    assert (dull.facts, dull.replies[0].text) == ((), "I have nothing to tell you about that.")
    assert dull.score.value == episode.turns[0].baseline.value


@pytest.mark.parametrize("method", METHODS)
def test_look_ahead_credits_a_fact_that_helps_only_with_another(tmp_path, method):
    questions = about(FIRST), about(SECOND), about(SPARE), DULL
    (episode,), pairs, _ = play(tmp_path, *questions, **{"score.method": method})

    assert {p[1:] for p in pairs if p[0] == 0} == {
        (about(FIRST), worse) for worse in ("Answer: 0", about(SPARE), DULL)
    }
    # The credit ranks questions. The student's own score rises only once it has both facts.
    assert [score.value for score in episode.path] == [0, 0, 1, 1]
    assert (episode.reason, pairs[-1][1]) == ("answered", "Answer: 7000")


def test_fact_that_another_could_replace_is_credited_with_what_it_adds(tmp_path):
    row = lock(0) | {"question": f"Lock 0. The {SECOND} dial shows Q. What is its code?"}
    row["facts"] = [f"The {FIRST} dial shows Q.", f"The brass key says: The {FIRST} dial shows Q."]
    _, pairs, _ = play(tmp_path, about(FIRST), DULL, rows=[row])
    assert (0, about(FIRST), DULL) in pairs


@pytest.mark.parametrize("method", METHODS)
def test_state_is_scored_once_for_every_wording_order_turn_and_play(tmp_path, method):
    questions = about(SECOND), about(FIRST), f"And the {FIRST} one?", about(SPARE)
    keys = {"score.method": method, "tasks.plays": 3, "dialogue.explore": 0.5}
    episodes, _, asking = play(tmp_path, *questions, **keys)

    attempts = [r for r in asking.requests if r.lead and len(r.messages) == 1]
    states = Counter((r.messages[0]["content"], r.seed) for r in attempts if "dial" in str(r))
    assert max(states.values()) == 1
    for text, _ in states:
        told = [dial for line in text.splitlines() for dial in DIALS if f"The {dial} " in line]
        assert "dial show?" not in text
        assert told == sorted(told, key=DIALS.index)
    for episode in episodes:
        one, other = (c.score for c in episode.turns[0].candidates[2:4])
        assert (one.value, one.rate) == (other.value, other.rate)


@pytest.mark.parametrize("measure", ["exact", "adaptive"])
def test_of_questions_that_get_one_fact_the_narrowest_is_chosen(tmp_path, measure):
    wordy = f"Could you tell me about the {FIRST} dial and its maker?"
    _, pairs, _ = play(tmp_path, wordy, about(FIRST), DULL, **{"score.method": measure})
    assert {chosen for turn, chosen, _ in pairs if turn == 0} == {about(FIRST)}


def test_fact_that_gives_the_answer_away_is_not_scored(tmp_path):
    fact = f"The {FIRST} dial shows Q. The {SECOND} dial shows that the answer is 7000."
    row = lock(0) | {"facts": [fact]}
    (episode,), _, _ = play(tmp_path, about(FIRST), DULL, rows=[row])
    assert episode.turns[0].candidates[1].flags == (Flag.LEAK,)


def test_question_that_cannot_be_matched_gets_no_label_and_is_warned_of(tmp_path):
    inputs = inputs_of(tmp_path, keys={"ask.candidates": 2})
    rambling = Scripted(lambda r, i: "What fun!", reads=False)
    episodes = played(inputs, student=student(about(FIRST), DULL), teacher=rambling)
    summary = export(stored_run(tmp_path / "run", inputs.recipe, episodes))
    assert (summary.done, summary.facts_told, summary.pairs) == (1, 0, 0)
    assert summary.flags["unmatched"] == 2
    assert "it is not clear which fact the question asks for" in str(summary.warnings)


def test_task_that_the_student_fails_with_every_fact_can_be_skipped(tmp_path):
    rows = [lock(0), lock(1) | {"facts": ["The pink dial is broken."]}]
    episodes, _, _ = play(
        tmp_path, DULL, "Why?", rows=rows, **{"select.score_with_facts_above": 0.3}
    )
    assert [episode.reason for episode in episodes] == ["answered", "student_fails"]


@pytest.mark.parametrize(("share", "answering"), [(None, 3), (0.5, 8), (0, 0), (1, 40)])
def test_pairs_that_prefer_answering_are_capped_wherever_they_stand(tmp_path, share, answering):
    told = " ".join(lock(0)["facts"])
    whole = [lock(n) | {"question": f"Lock {n}. {told} The code?", "facts": []} for n in range(20)]
    vague = [lock(0) | {"question": f"Lock 0. What is its code, {'now ' * n}?"} for n in range(4)]
    keys = {"ask.candidates": 2, "dialogue.turns": 1}
    keys |= {} if share is None else {"pairs.max_answer_share": share}
    inputs = inputs_of(tmp_path, whole + vague, keys)
    episodes = played(inputs, student=student(about(FIRST), DULL), teacher=matching(by_colour))
    summary = export(run := stored_run(tmp_path / "run", inputs.recipe, episodes))

    chosen = [row["chosen"][0]["content"] for row in rows_of(run, "dpo")]
    assert Counter(text[:9] for text in chosen) == +Counter(
        {"What does": 8, "Answer: 7": answering}
    )
    assert (summary.answering_pairs, summary.pairs) == (answering, 8 + answering)
    assert summary.why_no_pair["over_answer_share"] == 40 - answering
    assert "I can answer now" not in str([rows_of(run, name) for name in ("dpo", "sft", "kto")])
    assert {row["fact"] for row in rows_of(run, "candidates")} == {None, DIALS.index(FIRST)}


@pytest.fixture
def matcher(tmp_path, monkeypatch, request):
    def written(body):
        name = f"rules_{abs(hash(request.node.name))}"
        (tmp_path / f"{name}.py").write_text(f"def match(question, facts):\n    return {body}")
        monkeypatch.syspath_prepend(tmp_path)
        return {"reply.matcher": f"{name}:match", "ask.candidates": 2}

    return written


def test_users_function_matches_and_needs_no_teacher(tmp_path, matcher):
    keys = matcher("next((i for i, f in enumerate(facts) if f.split()[1] in question), None)")
    inputs = inputs_of(tmp_path, keys=keys, teacher=None)
    (episode,) = played(inputs, student=student(about(FIRST), DULL))
    assert [c.facts for c in episode.turns[0].candidates] == [(), (DIALS.index(FIRST),), ()]


def test_users_function_may_give_several_facts_and_is_trusted(tmp_path, matcher):
    keys = matcher("[i for i, f in enumerate(facts) if f.split()[1] in question]")
    inputs, both = inputs_of(tmp_path, keys=keys, teacher=None), f"The {FIRST} and {SECOND} ones?"
    (episode,) = played(inputs, student=student(both, about(FIRST)))
    pair = Pairing(inputs.recipe.pairs).pairs(episode)[1]
    assert (pair.chosen.question, pair.rejected.question, pair.confidence) == (
        both,
        about(FIRST),
        1,
    )


@pytest.mark.parametrize("body", ["[0, 4]", "4", "-1", "True", "'1'", "1 / 0"])
def test_fault_of_a_users_function_fails_the_episode_and_is_never_no_fact(tmp_path, matcher, body):
    with pytest.raises(ValueError, match=r":match (returned|raised)"):
        played(inputs_of(tmp_path, keys=matcher(body)), student=student(about(FIRST), DULL))


def test_grade_prints_the_fact_that_a_run_would_give(tmp_path, matcher, caplog):
    asked = {"What does the red dial show?": 0, "What is the answer?": None, "Answer: red": None}
    rows = [lock(0) | {"student_question": text, "fact": fact} for text, fact in asked.items()]
    inputs_of(tmp_path, rows)
    keys = {"reply.matcher": matcher("0 if 'red' in question else None")["reply.matcher"]}
    with caplog.at_level("INFO", "odqs"):
        found = list(grade("math", tmp_path / "tasks.jsonl", overrides=keys))
    assert [row["fact"] for row in found] == list(asked.values())
    assert [row["facts"] for row in found] == [[0], [], []]
    assert '3 of 3 verdicts agree with the "fact" column' in caplog.text
    with pytest.raises(InputError, match=r"--set teacher\.model="):
        grade("math", tmp_path / "tasks.jsonl")


def test_teacher_who_writes_freely_has_the_facts_as_notes(tmp_path):
    teacher = Scripted(lambda r, i: "It is Q.")
    (episode,), _, _ = play(
        tmp_path, about(FIRST), DULL, teacher=teacher, **{"reply.matcher": "none"}
    )
    assert (episode.facts, episode.turns[0].candidates[1].replies[0].text) == (None, "It is Q.")
    assert lock(0)["facts"][3] in teacher.requests[0].messages[1]["content"]


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"tasks.kind": "text", "reply.system": "Be terse."}, "reply.system: not used"),
        (
            {"judge.model": "other", "tasks.kind": "text"},
            "teacher: these tasks have no use for one",
        ),
    ],
)
def test_key_that_has_no_effect_is_warned_of(tmp_path, caplog, keys, warning):
    inputs_of(tmp_path, keys=keys)
    assert warning in caplog.text


def test_dry_run_shows_the_matchers_prompt(tmp_path):
    inputs = inputs_of(tmp_path, keys={"score.method": "fixed"})
    planned = plan(inputs.recipe.model_dump())
    assert "A. The red dial shows Q." in planned.prompts["reply"][-1]["content"]


def simulated(tmp_path, engine, tasks, keys):
    """The episodes of so many locks, with sampled scores, and their first turns' pairs."""
    given = {"select": None, "score.method": "adaptive", "ask.resamples": 2}
    inputs = inputs_of(tmp_path, list(map(lock, range(tasks))), given | keys)
    episodes = played(inputs, student=engine, teacher=matching(by_dial))
    pairs = map(Pairing(inputs.recipe.pairs).pairs, episodes)
    return episodes, [(n, pair) for n, each in enumerate(pairs) for pair in each if not pair.turn]


def test_sampled_look_ahead_gives_right_pairs_from_a_third_of_the_papers_attempts(tmp_path):
    episodes, pairs = simulated(tmp_path, LockEngine(), 150, {"dialogue.turns": 2})

    def is_useful(n, candidate):
        return any(dial in candidate.question for dial in needed(n))

    right = sum(is_useful(n, p.chosen) and not is_useful(n, p.rejected) for n, p in pairs)
    assert right >= max(1.5 * 150, 0.99 * len(pairs))
    assert sum(episode.usage["attempt"].samples for episode in episodes) <= 150 * 275 / 3


def test_facts_that_make_no_difference_give_almost_no_pair(tmp_path):
    keys = {"dialogue.may_answer": False, "dialogue.turns": 1}
    episodes, pairs = simulated(tmp_path, LockEngine(0.4, 0.4), 150, keys)
    assert all(episode.turns for episode in episodes)
    assert len(pairs) <= 0.05 * 150


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("rates", "row", "keys", "is_played"),
    [
        ((0, 1), {}, {}, True),
        ((0, 0), {}, {}, False),
        ((1, 1), {}, {}, True),
        ((0, 0), {"complete": True}, {}, True),
        ((0, 0), {"complete": True}, {"select.score_with_facts_above": 0.3}, False),
        ((0, 0), {}, {"select.score_with_facts_above": None}, True),
        ((0, 0), {}, {"select": None}, True),
        ((0, 0), {}, {"score.measure": "recall"}, True),
    ],
)
def test_task_that_no_fact_can_help_costs_no_question(
    tmp_path, method, rates, row, keys, is_played
):
    given = keys | {"score.method": method, "dialogue.turns": 1}
    inputs = inputs_of(tmp_path, [lock(0) | row], given)
    (episode,) = played(inputs, student=LockEngine(*rates), teacher=matching(by_dial))
    assert ("ask" in episode.usage) == (episode.reason != "student_fails") == is_played


@pytest.mark.parametrize(("high", "status"), [(0.45, "skipped"), (0.55, "done")])
def test_facts_must_gain_more_than_a_question_costs(tmp_path, high, status):
    engine = LockEngine(0.3, high)
    (episode,) = played(inputs_of(tmp_path), student=engine, teacher=matching(by_dial))
    assert episode.status == status
