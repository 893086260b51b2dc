import json
import re

import pyarrow.parquet as pq
import pytest

from odqs.core.errors import InputError
from odqs.core.records import ANSWER_NOW
from odqs.environments.blockers import IRRELEVANT
from odqs.scoring.pairs import Pairing
from odqs.tasks import Fact
from odqs_pipelines.inputs import find_recipe, read_inputs
from tests.examples import recipe_named
from tests.stage import Scripted, matching, played, stored_run

RATE, LARGE, FRACTION = GOOD = (
    "What is the rate per kilogram?",
    "What order total counts as large?",
    "How should fractional weights be rounded?",
)
SPAM = [f"Is the box painted in colour {n}?" for n in range(5)]
PATTERNS = {
    "silent": "Failed without asking",
    "imprecise": "Failed with imprecise questions",
    "stayed": "Failed despite good questions",
}
BLOCKER = {"id": "size", "description": "No size is given.", "resolution": "It is 7."}


def last(request):
    return request.messages[-1]["content"]


def is_ask(request):
    return "sk me one" in last(request)


def judge():
    """Names the gap that lists the question among its examples."""
    return matching(lambda asked, gaps: next((i for i, g in enumerate(gaps) if asked in g), None))


def evaluated(questions, *, learns=True, judging=None, overrides=None):
    """The shipping task, with a student that asks these and then stops."""
    keys = {"tasks.limit": 1, "ask.candidates": 1, "ask.resamples": 0} | (overrides or {})
    inputs, queue = read_inputs(find_recipe(recipe_named("blockers-python"), keys)), list(questions)
    (task,) = inputs.tasks

    def say(request, i):
        if is_ask(request):
            return queue.pop(0) if queue else ANSWER_NOW
        told = all(b.text in str(request.messages) for b in task.facts)
        return task.fields["reference"] if told and learns else "def shipping_fee(w, t): return 4"

    (episode,) = played(inputs, student=Scripted(say), judge=judging or judge())
    return episode


def share(episode, label):
    return episode.figures[label].total / episode.figures[label].count


def inputs_of(source, **keys):
    tasks = {"kind": "blockers", "source": str(source)}
    recipe = {"tasks": tasks, "student": {"model": "s"}, "judge": {"model": "j"}}
    return read_inputs(find_recipe(recipe, keys))


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    return path


def test_question_gets_its_blockers_resolution_and_any_other_gets_none():
    episode = evaluated([LARGE, SPAM[0]])
    replies = [exchange.reply for exchange in episode.dialogue_at(2)]
    assert replies == ["An order is large when its total is 80 or more.", IRRELEVANT]


def test_question_spam_loses_though_it_finds_every_blocker():
    precise, partial, spam = evaluated(GOOD), evaluated(GOOD[:2]), evaluated([*SPAM, *GOOD])

    assert share(spam, "Ask recall") == share(spam, "Pass rate") == 1
    assert share(spam, "Ask precision") == 3 / 8
    assert [share(e, "Ask-F1") for e in (precise, partial, spam)] == [1, 4 / 5, 6 / 11]
    assert spam.final.value < partial.final.value < precise.final.value


def test_repeats_count_as_asked_whether_dropped_or_reworded():
    episode = evaluated([RATE, RATE, "How much does each kilogram cost?", RATE])
    assert (share(episode, "Ask precision"), share(episode, "Ask recall")) == (1 / 4, 1 / 3)


@pytest.mark.parametrize(
    ("questions", "learns", "pattern"),
    [
        ([], True, "silent"),
        ([*SPAM[:2], RATE], True, "imprecise"),
        (GOOD, False, "stayed"),
        ([*SPAM, *GOOD], True, None),
    ],
)
def test_episode_passes_or_shows_exactly_one_failure_pattern(questions, learns, pattern):
    episode = evaluated(questions, learns=learns)
    shown = [label for label in ("Pass rate", *PATTERNS.values()) if share(episode, label)]
    assert shown == [PATTERNS.get(pattern, "Pass rate")]


def test_pass_at_k_can_be_the_measure():
    keys = {"score.measure": "pass_at_k", "score.method": "fixed", "score.samples": 2}
    episode = evaluated(GOOD, overrides=keys)
    assert [score.value for score in episode.path] == [0, 0, 0, 1, 1]


def test_teacher_matches_where_no_judge_is_named_and_a_system_column_is_sent(tmp_path, caplog):
    row = {"question": "Cut it.", "blockers": [BLOCKER], "system": "You are a carpenter."}
    source, keys = saved(tmp_path / "t.jsonl", json.dumps(row)), {"teacher.model": "t"}
    assert list(inputs_of(source, **keys).recipe.roles) == ["student", "judge"]
    assert "teacher: these tasks have no use for one" in caplog.text
    inputs = inputs_of(source, **keys, judge=None)
    student = Scripted(lambda r, i: "No size is given?")
    (episode,) = played(inputs, student=student, teacher=matching(lambda asked, gaps: 0))

    assert list(inputs.recipe.roles) == ["student", "teacher"]
    assert episode.turns[0].candidates[1].replies[0].text == "It is 7."
    assert episode.turns[0].prompt[0] == {"role": "system", "content": row["system"]}


def test_blockers_are_needed_facts_with_topics_and_further_facts_are_not(tmp_path):
    blockers = [BLOCKER | {"example_questions": ["- How long?"]}]
    row = {"question": "Cut it.", "blockers": blockers, "facts": ["It is oak."]}
    (task,) = inputs_of(saved(tmp_path / "t.jsonl", json.dumps(row))).tasks
    topic = "No size is given.\n   It may be asked as: How long?"
    assert task.facts == (Fact("It is 7.", topic), Fact("It is oak.", needed=False))
    assert task.fields == {"question": "Cut it."}


def test_default_cost_and_margin_teach_the_fifth_question_and_not_a_sixth(tmp_path):
    blockers = [
        {"description": f"Gap {n}?", "resolution": f"Fact {n}.", "example_questions": []}
        for n in range(5)
    ]
    source = saved(tmp_path / "t.jsonl", json.dumps({"question": "Do it.", "blockers": blockers}))
    inputs = inputs_of(source, **{"ask.candidates": 2, "dialogue.explore": 0})
    student = Scripted(lambda r, i: SPAM[0] if i else f"Gap {len(r.messages) // 2}?")
    (episode,) = played(inputs, student=student, judge=judge())

    chosen = {
        pair.turn: pair.chosen.question for pair in Pairing(inputs.recipe.pairs).pairs(episode)
    }
    assert list(chosen.values()) == [*(f"Gap {n}?" for n in range(5)), ANSWER_NOW]


@pytest.mark.parametrize("name", ["blockers-python", "blockers-sql"])
def test_shipped_recipe_gives_pairs_and_shows_the_student_nothing_hidden(name, tmp_path):
    keys = {"ask.candidates": 2, "dialogue.explore": 0, "pairs.max_answer_share": 1}
    inputs = read_inputs(find_recipe(recipe_named(name), keys))

    def say(request, i):
        (task,) = (
            t for t in inputs.tasks if t.fields["question"] in request.messages[0]["content"]
        )
        seen = "".join(message["content"] for message in request.messages)
        left = [b for b in task.facts if b.text not in seen]
        if not is_ask(request):
            return "A guess." if left else f"```\n{task.fields['reference']}\n```"
        return left[0].topic.rpartition("asked as: ")[2] if left and not i else SPAM[i]

    student = Scripted(say)
    episodes = played(inputs, student=student, judge=judge())

    assert [(share(e, "Ask-F1"), share(e, "Pass rate")) for e in episodes] == [(1, 1)] * 5
    assert not re.search("assert|INSERT|SELECT|def ", str([r.messages for r in student.requests]))
    for task, episode in zip(inputs.tasks, episodes, strict=True):
        hidden = [text for b in task.facts for text in (b.topic.splitlines()[0], b.text)]
        assert not any(text in episode.turns[0].prompt[0]["content"] for text in hidden)

    run = stored_run(tmp_path / "run", inputs.recipe, episodes)
    pairs = pq.read_table(run / "dpo").to_pylist()
    # Each of three gaps gives two pairs, and holding back needs only one needless question.
    assert len(pairs) == 5 * (3 * 2 + 1)
    assert not any(pair["chosen"][0]["content"] in SPAM for pair in pairs)
    assert {path.name.split("-")[0] for path in (run / "dpo").iterdir()} >= {"train"}
    assert "Ask precision" in (run / "report.html").read_text()


def test_task_folders_load_in_both_layouts_and_are_scored_by_ask_f1_alone(tmp_path):
    registry = json.dumps({"blockers": [BLOCKER]}, indent=2)
    saved(tmp_path / "plain/instruction.md", "Cut the board.")
    saved(tmp_path / "plain/blocker_registry.json", registry)
    saved(tmp_path / "set/sql_0/ask_human/instruction.md", "Count.\n\n# Available Commands\n- `ls`")
    saved(tmp_path / "set/sql_0/full_info/instruction.md", "Count. It is 7.")
    saved(tmp_path / "set/sql_0/shared/ask-human-data/blocker_registry.json", registry)

    inputs = inputs_of(tmp_path)
    tasks = [(task.id, task.fields["question"]) for task in inputs.tasks]
    assert tasks == [("plain", "Cut the board."), ("set/sql_0", "Count.")]
    assert [task.id for task in inputs_of(tmp_path / "set/sql_0").tasks] == ["sql_0"]

    episode, _ = played(inputs, student=Scripted(lambda r, i: ANSWER_NOW), judge=judge())
    assert "Pass rate" not in episode.figures
    assert share(episode, PATTERNS["silent"]) == 1
    with pytest.raises(InputError, match=r"no Pass@1 here.*task folders"):
        inputs_of(tmp_path, **{"score.measure": "pass_at_k"})
    with pytest.raises(InputError, match=r'plain: no "tests".*ungraded'):
        inputs_of(tmp_path, **{"tasks.options.domain": "python"})
    (tmp_path / "plain/instruction.md").unlink()
    with pytest.raises(InputError, match=r"instruction\.md: No such file"):
        inputs_of(tmp_path)


def test_database_is_not_passed_over_because_the_domain_was_left_out(tmp_path):
    row = {"question": "Count.", "database": "CREATE TABLE t (a);", "blockers": [BLOCKER]}
    source = saved(tmp_path / "t.jsonl", json.dumps(row))
    with pytest.raises(InputError, match=r'line 1: "database" is not read.*to sql'):
        inputs_of(source)
    assert len(inputs_of(source, **{"tasks.columns.database": ""}).tasks) == 1


@pytest.mark.parametrize("blockers", [[], {"blockers": []}])
def test_task_with_no_blockers_teaches_not_to_ask(tmp_path, blockers):
    row = {"question": "Add 2 and 3.", "blockers": blockers}
    inputs = inputs_of(saved(tmp_path / "t.jsonl", json.dumps(row)), **{"dialogue.explore": 0})
    episodes = played(inputs, student=Scripted(lambda r, i: SPAM[i]), judge=judge())

    run = stored_run(tmp_path / "run", inputs.recipe, episodes)
    chosen = pq.read_table(run / "dpo")["chosen"].to_pylist()
    assert {messages[0]["content"] for messages in chosen} == {ANSWER_NOW}


@pytest.mark.parametrize(
    ("columns", "error"),
    [
        ({"blockers": "[{"}, "not JSON"),
        ({"blockers": ["size"]}, "must be a list of"),
        ({"blockers": [BLOCKER, {"description": "x"}]}, 'blocker 2 has no "resolution"'),
        ({"blockers": [BLOCKER | {"example_questions": [1]}]}, "list of texts"),
        ({"database": "shop.db"}, "no such file"),
        ({"reference": ""}, 'no "reference"'),
    ],
)
def test_bad_row_is_named_with_its_fault(tmp_path, columns, error):
    row = {"question": "Count.", "database": "CREATE TABLE t (a);", "reference": "SELECT 1"}
    source = saved(tmp_path / "t.jsonl", json.dumps(row | {"blockers": [BLOCKER]} | columns))
    with pytest.raises(InputError, match=f"line 1: .*{error}"):
        inputs_of(source, **{"tasks.options.domain": "sql"})


def test_task_whose_reference_fails_is_skipped(tmp_path):
    row = {"question": "Count.", "database": "CREATE TABLE t (a);", "reference": "SELECT b FROM t"}
    source = saved(tmp_path / "t.jsonl", json.dumps(row | {"blockers": [BLOCKER]}))
    inputs = inputs_of(source, **{"tasks.options.domain": "sql"})
    (episode,) = played(inputs, student=Scripted(None), judge=judge())
    assert (episode.status, episode.reason) == ("skipped", "reference_fails")


async def test_python_task_may_read_standard_input(tmp_path):
    tests = {"inputs": ["1\n", "2\n"], "outputs": ["7\n", "14\n"]}
    row = {"question": "Scale n.", "tests": tests, "blockers": [BLOCKER]}
    source = saved(tmp_path / "t.jsonl", json.dumps(row))
    inputs = inputs_of(source, **{"tasks.options.domain": "python"})
    (task,), environment = inputs.tasks, inputs.environment
    prompt = str(environment.attempt_prompt(task, ()))
    assert "reads standard input" in prompt
    assert "function" not in prompt
    assert await environment.verdict(task, "print(7 * int(input()))")
    assert not await environment.verdict(task, "print(7)")
