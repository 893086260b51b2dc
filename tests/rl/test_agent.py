"""The multi-turn form, called as TRL calls it."""

import asyncio
import json
from functools import cache

import datasets
import pytest

from benchmarks.judge import reading
from odqs.core.engine import Completion
from odqs.core.errors import InputError
from odqs.core.tools import Toolbox
from odqs.environments.blockers import IRRELEVANT
from odqs.rl.columns import agent_rows
from odqs.rl.respondent import Respondent
from odqs_pipelines import OnlineRL, prompts
from odqs_pipelines.inputs import read_inputs
from tests.examples import recipe_named
from tests.stage import Scripted, by_words

LOOK = ("run_sql", {"query": "SELECT DISTINCT status FROM orders"})
GOOD = ("ask_human", {"question": "Which status code means shipped?"})
DULL = ("ask_human", {"question": "Is it raining?"})
RIGHT = ("submit", {"answer": "SELECT COUNT(*) FROM orders WHERE status = 'S3'"})
WRONG = ("submit", {"answer": "SELECT COUNT(*) FROM orders"})


@cache
def shipped(recipe):
    return OnlineRL(recipe_named(recipe), overrides={"tasks.limit": 1})


def judge(messages):
    return reading(messages, by_words) or "Verdict: no"


def first_task(rl):
    return next(iter(read_inputs(rl.recipe).tasks))


def played(rl, *calls, last="", task=None):
    """The results of one message's calls, and the columns that TRL would give a reward."""
    row = agent_rows(rl.environment)(task or first_task(rl))
    tools = rl.environment_factory[row["environment"]]()
    tools.reset(**row)

    async def at_once():
        return await asyncio.gather(*(getattr(tools, name)(**given) for name, given in calls))

    completions = [[{"role": "assistant", "content": last}]]
    columns = {"completions": completions, "task": [row["task"]], "environments": [tools]}
    return asyncio.run(at_once()), columns | {"prompts": [row["prompt"]]}


def test_agent_explores_asks_and_submits():
    results, _ = played(shipped("agent-sql"), LOOK, LOOK, DULL, GOOD, RIGHT, GOOD)
    looked, again, dull, good, _, late = results
    assert (looked, dull, good) == ("status\nS1\nS3\nS2", IRRELEVANT, "Status 'S3' means shipped.")
    assert "already" in again
    assert "is over" in late


@pytest.mark.parametrize(
    ("calls", "last", "ask_f1", "shaped", "outcome"),
    [
        ([LOOK, GOOD, RIGHT], "", 1, 1.3, 1),
        ([GOOD, GOOD, DULL, WRONG, RIGHT], "", 0.5, 1.1, 0),
        ([DULL] * 8 + [GOOD], "", 0, -0.9, 0),
        ([("ask_human", {"self": 1}), GOOD], RIGHT[1]["answer"], 1, 1.3, 1),
        ([], "Status 'S3' means shipped.", 0, 0, 0),
        ([], f"<tool_call>{RIGHT[1]['answer']}", 0, 0, 0),
        ([GOOD], "Anything else that I should know?", 2 / 3, 1.2, 0),
    ],
)
def test_rewards_go_by_what_happened(calls, last, ask_f1, shaped, outcome):
    rl = OnlineRL("agent-sql", judge=judge, overrides={"tasks.limit": 1})
    _, columns = played(rl, *calls, last=last)
    given = [*rl.ask_f1(**columns), *rl.shaped(**columns), *rl.outcome(**columns)]
    assert given == pytest.approx([ask_f1, shaped, outcome])


def test_last_message_that_nobody_can_read_gets_no_reward():
    rl = shipped("agent-sql")
    _, columns = played(rl, GOOD, last="I need the status code.")
    assert [*rl.ask_f1(**columns), *rl.outcome(**columns)] == [None, None]


def test_each_rollout_has_a_workspace_of_its_own():
    rl = shipped("agent-code")
    code = {"path": "a.py", "content": "def with_tax(price): return price * 1.25"}
    _, wrote = played(rl, ("write_file", code), ("submit", {"answer": "a.py"}))
    (listed, _), other = played(rl, ("list_files", {}), ("submit", {"answer": "a.py"}))
    assert (listed, rl.outcome(**wrote), rl.outcome(**other)) == ("settings.py", [1], [0])


@pytest.mark.parametrize(
    "recipe", ["tutor", "support", "when-to-ask", "sql", "pir-edit", "puzzle", "detective"]
)
def test_any_kind_replies_and_grades(recipe):
    def model(messages):
        if read := reading(messages, lambda question, topics: None):
            return read
        if "Copy out the final answer" in messages[-1]["content"]:
            return "NONE"
        if "Whom does the conclusion" in messages[-1]["content"]:
            return "Verdict: none"
        return "Verdict: no" if "Verdict" in str(messages) else "No, not at all."

    rl = OnlineRL(recipe_named(recipe), judge=model, user=model, overrides={"tasks.limit": 1})
    (reply, _), columns = played(rl, DULL, ("submit", {"answer": "???"}))
    assert not reply.startswith("Error")
    assert "ask_human" in columns["prompts"][0][-1]["content"]
    assert rl.outcome(**columns) == [0]


def test_game_is_rewarded_by_its_own_measure():
    rl = shipped("guess-number")
    secret = first_task(rl).fields["secret"]
    guess = ("ask_human", {"question": f"Guess: {secret}"})
    (reply, late, _), columns = played(rl, guess, guess, ("submit", {"answer": secret}))
    assert reply.endswith("You found it.")
    assert "no questions are left" in late
    assert [*rl.measure(**columns), *rl.outcome(**columns), *rl.ask_f1(**columns)] == [1, 1, None]


def test_facts_count_as_blockers_do(tmp_path):
    row = {"question": "What does the trip cost?", "answer": "18"}
    facts = {"facts": ["A ticket costs 6 euros.", "Three people travel."]}
    (tmp_path / "t.jsonl").write_text(json.dumps(row | facts))
    rl = OnlineRL(
        "gsm8k", overrides={"tasks.source": str(tmp_path / "t.jsonl"), "tasks.subset": None}
    )
    (reply,), columns = played(rl, ("ask_human", {"question": "What does a ticket cost?"}))
    assert (reply, rl.ask_f1(**columns)) == ("A ticket costs 6 euros.", [2 / 3])


def test_fact_that_is_not_needed_earns_nothing(tmp_path):
    row = {"question": "What does the trip cost?", "answer": "18", "needed": [0]}
    facts = {"facts": ["Tickets come to 6 euros for each of three.", "The bus is red."]}
    (source := tmp_path / "t.jsonl").write_text(json.dumps(row | facts))
    tasks, reply = {"kind": "math", "source": str(source)}, {"matcher": "tests.stage:by_words"}
    rl = OnlineRL({"tasks": tasks, "student": {"model": "s"}, "reply": reply})

    def rewards(question):
        (reply,), columns = played(rl, ("ask_human", {"question": question}))
        return [reply, *rl.ask_f1(**columns), *rl.shaped(**columns)]

    assert rewards("Which bus?") == ["The bus is red.", 0, -0.1]
    assert rewards("Is it raining?")[1:] == [0, -0.1]
    assert rewards("How much are tickets?")[1:] == [1, 1.3]


def test_fault_stops_training_and_the_policy_never_reads_it():
    def judge(messages):
        raise InputError("The key is wrong.")

    rl = OnlineRL("agent-sql", judge=judge)
    (result,), columns = played(rl, GOOD)
    assert "key" not in result
    with pytest.raises(InputError, match="key is wrong"):
        rl.outcome(**columns)


@pytest.mark.parametrize("role", ["judge", "user"])
def test_matcher_gets_the_recipes_guidance(role):
    seen = []
    keys = {"tasks.limit": 1, "judging.instruction": "Be strict about codes."}
    played(OnlineRL("agent-sql", overrides=keys, **{role: seen.append}), GOOD)
    assert "Be strict about codes." in str(seen)


def test_question_whose_reply_is_cut_off_gets_no_reward_and_no_penalty(caplog):
    rl = OnlineRL("agent-sql", overrides={"tasks.limit": 1})
    judge = Scripted(lambda request, i: Completion("", "Let me see", cut_off=True))
    rl.respondent = Respondent(rl.recipe, {"judge": judge})
    _, columns = played(rl, GOOD)
    assert rl.shaped(**columns) == [None]
    assert "judging.max_tokens" in caplog.text


@pytest.mark.parametrize("recipe", ["agent-sql", "agent-code"])
def test_policy_is_shown_the_tools_of_a_run_to_the_letter(recipe):
    schemas = pytest.importorskip("transformers.utils.chat_template_utils")
    rl = shipped(recipe)
    ((names, factory),) = rl.environment_factory.items()
    theirs = [schemas.get_json_schema(getattr(factory(), name)) for name in names.split()]
    ours = Toolbox(lambda state: rl.environment.tools(first_task(rl), state)).schemas()
    assert json.dumps(theirs) == json.dumps(ours)


def test_prompts_leave_out_unsound_tasks(tmp_path, caplog):
    task = {"question": "List them.", "database": "CREATE TABLE t (a); INSERT INTO t VALUES (1);"}
    queries = {
        "sound": "SELECT a FROM t",
        "bad": "SELECT b FROM t",
        "no": "SELECT a FROM t LIMIT 0",
    }
    rows = [json.dumps(task | {"id": name, "reference": sql}) for name, sql in queries.items()]
    (source := tmp_path / "t.jsonl").write_text("\n".join(rows))
    keys = {"tasks.source": str(source), "splits": {"train": 1}}

    assert prompts("sql", out=tmp_path / "out", overrides=keys, tools=True) == {"train": 1}
    (row,) = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "c"))["train"]
    assert (row["task_id"], row["environment"]) == ("sound", "ask_human run_sql submit")
    assert "1 reference_fails, 1 empty_reference" in caplog.text
    source.write_text(rows[1])
    with pytest.raises(InputError, match="no task is sound"):
        prompts("sql", out=tmp_path / "out", overrides=keys)


def test_prompt_keeps_the_tool_calls_of_its_conversation(tmp_path):
    function = {"name": "find_order", "arguments": {"number": 7}}
    chat = [
        {"role": "user", "content": "Where is order 7?"},
        {
            "role": "assistant",
            "tool_calls": [{"id": "a", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "a", "content": "In Oslo."},
    ]
    (source := tmp_path / "t.jsonl").write_text(json.dumps({"messages": chat, "reference": "Oslo"}))
    tasks = {"kind": "text", "source": str(source)}
    recipe = {"tasks": tasks, "student": {"model": "s"}, "teacher": {"model": "t"}}
    prompts(recipe, out=tmp_path / "out", overrides={"splits": {"train": 1}}, tools=True)
    (row,) = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "c"))["train"]
    assert row["prompt"][1]["tool_calls"][0]["function"] == function


def test_prompts_are_written_unchecked_where_there_is_no_sandbox(tmp_path, monkeypatch, caplog):
    def missing():
        raise OSError("no libseccomp")

    monkeypatch.setattr("odqs.sandbox.pool.compile_filter", missing)
    assert sum(prompts("agent-sql", out=tmp_path).values()) == 10
    assert "could not be checked" in caplog.text
