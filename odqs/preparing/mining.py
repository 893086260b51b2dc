"""Mine a task from a logged conversation, which holds its request, its facts and its reference.

The judge only says what a message is, or which one gives a value. Code decides where to cut.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from odqs.core.concurrency import together
from odqs.core.records import Message, ToolSchema
from odqs.core.words import sentences, topics_of
from odqs.environments.calls.grader import ANY
from odqs.environments.calls.rows import Goal, calls_in, in_words, logged_reply, read_fields
from odqs.environments.text.request import conversation_of
from odqs.judging.judge import FewShot, Judge
from odqs.judging.matchers import questions_in, quoted
from odqs.preparing.arguments import (
    MOST_MESSAGES,
    Argument,
    arguments_of,
    fact_of,
    first_giving,
    is_said,
    likeliest,
    place_of,
)
from odqs.preparing.rewriter import Dropped
from odqs.tasks import Cells, Task, TaskReader, holds_messages, messages_in, tools_in, unpacked

# The family of a mined task starts so, by which `odqs publish` knows that it comes from a log.
LOG_FAMILY = "log:"
_OF_A_TASK = {"reference", "references", "rubric", "notes", "facts", "missing"}
# What the assistant did where its conversation was cut, and the task's cells.
Mined: TypeAlias = tuple[str, dict[str, Any]]


class LogReader(TaskReader):
    """Reads a logged conversation as a task whose one field is `log`, and other rows as usual."""

    def task_of(self, cells: Cells) -> Task:
        tasks, chat = self.kind.recipe.tasks, cells.get("messages", cells.get("question", ""))
        needs_reference = ":" not in str(tasks.options.get("grader"))
        if tasks.kind in ("calls", "text") and needs_reference and _OF_A_TASK.isdisjoint(cells):
            messages = messages_in(chat) if holds_messages(chat) else []
            if system := cells.get("system"):
                messages.insert(0, Message(role="system", content=system))
            roles = [message["role"] for message in messages]
            # One request and its call are a row in OpenAI's fine-tuning layout.
            is_row = roles.count("user") == 1 and "tool_calls" in messages[-1]
            if {"user", "assistant"} <= set(roles) and not is_row:
                log = [conversation_of(messages), tools_in(cells.get("tools"))]
                return Task("", "", {"log": json.dumps(log, ensure_ascii=False)})
        return super().task_of(cells)


async def mine(judge: Judge, task: Task, kind: str) -> Mined:
    """The task in a log."""
    messages, tools = json.loads(task.fields["log"])
    if len(_places(messages, "user")) > MOST_MESSAGES:
        raise Dropped("long_log")
    return await (_call(judge, messages, tools) if kind == "calls" else _answer(judge, messages))


# What a user's message is

_ANSWERS, _CORRECTS, _REPEATS, _ACCEPTS, _MOVES_ON = range(5)
_REACTIONS = """\
A. answers the assistant's question
B. corrects the assistant, or complains
C. points out that they have already said it
D. thanks, agrees or says goodbye
E. makes a new request
The user:"""


def _exchange(assistant: str, user: str) -> str:
    return f"Assistant: {quoted(assistant)}\nUser: {quoted(user)}"


_PLAN = _exchange(
    "On the Pro plan, that is free.", "I'm not on Pro, I have Basic. And I pay yearly."
)
_OVEN = _exchange("Which oven do you have?", "The K200.")
_GREETING = _exchange("Hello! How can I help?", "Where is my parcel?")
_REACTION = FewShot(
    "Say what the user's message does. Reply with its letter.",
    "Letter:",
    [(f"{case}\n{_REACTIONS}", x) for case, x in ((_PLAN, "B"), (_GREETING, "E"), (_OVEN, "A"))],
)
_FACTS = FewShot(
    "List what the user tells about their own case, one short sentence a line, as they would say "
    "it when asked. Keep their words and language. Leave out what they deny.",
    "",
    [(_PLAN, "I have Basic.\nI pay yearly."), (_OVEN, "I have the K200 oven.")],
)


async def _reaction(judge: Judge, messages: Sequence[Message], place: int) -> int:
    case = _exchange(messages[place - 1]["content"], messages[place]["content"])
    return (await likeliest(judge, _REACTION, f"{case}\n{_REACTIONS}", _MOVES_ON + 1))[0]


def _places(messages: Sequence[Message], role: str) -> list[int]:
    return [place for place, message in enumerate(messages) if message["role"] == role]


def _outcome(*, is_corrected: bool, has_facts: bool, is_accepted: bool) -> str:
    if is_accepted:
        return "went_well"
    if is_corrected:
        return "guessed" if has_facts else "misread"
    return "asked" if has_facts else "asked_needlessly"


# An accepted answer


async def _answer(judge: Judge, messages: list[Message]) -> Mined:
    """Walk back from the end to the request, past the thanks and each correction or reply."""
    users, end, reactions = _places(messages, "user"), len(messages), dict[int, int]()
    while len(users) > 1:
        reaction = await _reaction(judge, messages, users[-1])
        is_closing = reaction == _ACCEPTS or (reaction == _MOVES_ON and users[-1] == end - 1)
        if is_closing and not reactions:
            end = users.pop()
        elif reaction == _MOVES_ON:
            break
        else:
            reactions[users.pop()] = reaction
    accepted = messages[end - 1]
    only_asks = questions_in(accepted["content"]) == sentences(accepted["content"])
    if accepted["role"] != "assistant" or "tool_calls" in accepted or only_asks:
        raise Dropped("no_acceptance")
    cut, facts = min(reactions, default=end) - 1, []
    request = "\n".join(messages[place]["content"] for place in users)
    for place in sorted(p for p, did in reactions.items() if did in (_ANSWERS, _CORRECTS)):
        before, said = messages[place - 1]["content"], messages[place]["content"]
        told = await judge.lines(_FACTS, _exchange(before, said))
        question = " ".join(questions_in(before))
        if not told or not all(is_said(fact, said, question) for fact in told):
            if reactions[place] == _CORRECTS:
                raise Dropped("not_said")
            told = [said]  # A reply answers a question as it stands.
        facts += [fact for fact in told if not is_said(fact, request, question)]
    is_corrected = reactions.get(cut + 1) == _CORRECTS
    outcome = _outcome(is_corrected=is_corrected, has_facts=bool(facts), is_accepted=not reactions)
    cells = {"messages": messages[:cut], "reference": accepted["content"], "facts": facts}
    logged = messages[cut]["content"] if reactions else ""
    return outcome, cells | {"logged_reply": logged}


# An accepted call


async def _call(judge: Judge, messages: list[Message], tools: list[ToolSchema]) -> Mined:
    """The last call is the reference. An argument is missing if the user gives it after the cut."""
    if not (calls := [place for place, message in enumerate(messages) if "tool_calls" in message]):
        raise Dropped("no_call")
    if not await _is_accepted(judge, messages, accepted := calls.pop()):
        raise Dropped("no_acceptance")
    row = {"messages": messages[:accepted], "tools": tools}
    goal = Goal.of(read_fields(row | {"reference": messages[accepted]["tool_calls"]}, logs=False))
    users = _places(messages[:accepted], "user")
    said, cut, guessed = [messages[place]["content"] for place in users], accepted, list[Argument]()
    while calls and (wrong := await _guesses(judge, messages, calls[-1], goal, users)):
        cut, guessed = calls.pop(), guessed + wrong
    if not guessed:
        if (request := await _request(judge, messages[:accepted], calls, goal)) is None:
            raise Dropped("no_request")
        # An earlier call that was no guess is a step that the task must hold, with its result.
        cut = min(p for p in _places(messages, "assistant") if p > max([request, *calls]))

    shown = [m["content"] for m in messages[:cut] if m["role"] in ("system", "tool")]
    missing: dict[str, tuple[int, Argument]] = {}
    for argument in arguments_of(goal):
        is_literal = any(map(argument.stands_in, said))
        if not is_literal and any(map(argument.stands_in, shown)):
            continue
        is_default = not is_literal and _is_default(goal, argument)
        place = None if is_default else await place_of(judge, said, argument)
        if place is None and goal.requires(argument.name):
            raise Dropped("not_said")
        if place is None:
            for call in goal.giving(argument.name):
                call.arguments[argument.name] = {ANY: [call.arguments[argument.name], None]}
        elif users[place] > cut:
            missing[argument.name] = (users[place], argument)

    facts, later = [], [argument for _, argument in missing.values()]
    for place, argument in missing.values():
        # After the assistant has read a value back, the user may be changing one.
        follows = any(a.stands_in(messages[place - 1]["content"]) for a in arguments_of(goal))
        if follows and not guessed:
            first = await first_giving(judge, said, argument.topic)
            if first is None or users[first] < cut:
                raise Dropped("changed_mind")
        fact = messages[place]["content"]
        if guessed or follows or sum(place == other for other, _ in missing.values()) > 1:
            fact = await fact_of(judge, fact, argument, [*later, *guessed])
        facts.append(fact)
    if not all(facts) or len(set(facts)) < len(facts):
        raise Dropped("not_said")

    reference, is_accepted = [call._asdict() for call in goal.reference], cut == accepted
    outcome = _outcome(is_corrected=bool(guessed), has_facts=bool(facts), is_accepted=is_accepted)
    logged = logged_reply({"messages": messages[: cut + 1], "reference": reference})
    cells = {"messages": messages[:cut], "tools": goal.tools, "reference": reference}
    cells |= {"missing": list(missing), "facts": facts, "logged_reply": logged}
    return outcome, cells


async def _is_accepted(judge: Judge, messages: Sequence[Message], call: int) -> bool:
    """Whether the tool took the call, and the user's next message, if any, does not object."""
    results = (unpacked(m["content"]) for m in messages[call:] if m["role"] == "tool")
    if any(isinstance(result, Mapping) and result.get("error") for result in results):
        return False
    later = [place for place in _places(messages, "user") if place > call]
    return not later or await _reaction(judge, messages, later[0]) not in (_CORRECTS, _REPEATS)


async def _guesses(
    judge: Judge, messages: Sequence[Message], place: int, goal: Goal, users: Sequence[int]
) -> list[Argument]:
    """The values of an earlier call that the user had not given, and then had replaced.

    If the user had given one of the replaced values, the later call is another request.
    """
    made = calls_in(messages[place]["tool_calls"])
    if place > users[-1] or [c.name for c in made] != [c.name for c in goal.reference]:
        return []
    said, earlier = [messages[p]["content"] for p in users], Goal(goal.tools, made, [])
    wrong = [a for a in arguments_of(earlier) if a.words != goal.value_in_words(a.name)]
    wrong = [argument for argument in wrong if not _is_default(earlier, argument)]
    given = await together(place_of(judge, said, argument) for argument in wrong)
    return [] if any(at is not None and users[at] < place for at in given) else wrong


def _is_default(goal: Goal, argument: Argument) -> bool:
    schemas = (goal.offered[call.name] for call in goal.giving(argument.name))
    return bool(argument.value == [schema.default_of(argument.name) for schema in schemas])


async def _request(
    judge: Judge, messages: Sequence[Message], calls: Sequence[int], goal: Goal
) -> int | None:
    """The place of the user's message that asks for the call, since its tool was last called."""
    name, users = goal.reference[0].name, _places(messages, "user")
    served = (p for p in calls if calls_in(messages[p]["tool_calls"])[0].name == name)
    since = max(served, default=-1)
    users = [place for place in users if place > since] or users[-1:]
    said = [messages[place]["content"] for place in users]
    (function,) = (tool["function"] for tool in goal.tools if tool["function"]["name"] == name)
    wish = function.get("description") or in_words(name)
    # The judge leans towards the message with the most details, so a shared word goes first.
    is_plain = bool(topics_of(said[0]) & topics_of(f"{in_words(name)} {wish}"))
    is_plain |= any(argument.stands_in(said[0]) for argument in arguments_of(goal))
    if not users[1:] or (is_plain and not calls):
        return users[0]
    first = await first_giving(judge, said, f"the wish to: {wish}")
    return None if first is None else users[first]
