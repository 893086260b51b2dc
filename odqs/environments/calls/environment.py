"""The `calls` kind. The student sees what it will when deployed, and no call is ever run."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any, ClassVar

from odqs.core.errors import InputError
from odqs.core.records import Dialogue, Exchange, Figure, Message, ToolSchema
from odqs.core.task import Verdict
from odqs.core.tool_calls import split_calls
from odqs.environments.calls.grader import Call, compared, right_values
from odqs.environments.calls.layouts import LAYOUTS, SgdOptions, joined_rows
from odqs.environments.calls.rows import COLUMNS, Goal, logged_reply, read_facts, read_fields
from odqs.environments.calls.variation import varied
from odqs.environments.grading import mean_grade
from odqs.environments.text.request import Request, transcript
from odqs.judging.judge import Judge
from odqs.method.environment import Ending, Environment, Prompts
from odqs.method.facts import after, needed, state_of
from odqs.recipe import Recipe, Step
from odqs.recipe.keys import PASS_AT_K, RECALL, Share
from odqs.tasks import Fact, Row, Task


class CallsEnvironment(Environment):
    class Options(SgdOptions):
        # Whether the reference lists every right text, so that any other is wrong.
        exact_text: bool = False
        # The share of tasks whose tool gets other required arguments.
        vary_tools: Share = 0

    columns = COLUMNS
    layouts = LAYOUTS
    prompts = Prompts(ask="", ask_or_answer="", direct="", reasoned="")
    measures = (RECALL, PASS_AT_K)
    user = "facts"
    questions_only = True
    # Enough to ask for five arguments one at a time, and then to call.
    turns_to_evaluate = 6
    defaults: ClassVar[Mapping[str, Any]] = {
        "score.measure": RECALL,
        "dialogue.may_answer": True,
        "dialogue.explore": 0,
        # The rejected sides are the student's own mistakes, so their mix is the one it needs.
        "pairs.max_answer_share": 1,
        "dialogue.turns": turns_to_evaluate,
        "ask.max_tokens": 512,
        "attempt.max_tokens": 512,
    }
    refuses: ClassVar[Mapping[str, str]] = {
        "dialogue.tools": "here the student is offered the row's own tools",
        "dialogue.assess_after": "here a user replies, who gives no feedback",
        "select.teacher_solves": "here a user replies, who calls no tool",
    }

    def __init__(self, recipe: Recipe, judge: Judge | None = None) -> None:
        super().__init__(recipe, judge)
        if not recipe.reply.matches:
            raise InputError(
                "reply.matcher: a call is a guess until its facts are told, so these tasks need a "
                "matcher. Remove the key."
            )

    def rows(self) -> Iterable[Row]:
        return joined_rows(super().rows(), self.options, self.recipe.seed)

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        return read_fields(row, logs=self.recipe.tasks.reads_logs)

    def read_task(self, row: Mapping[str, Any], task: Task) -> Task:
        fields = self.read(row)
        logged = logged_reply(row) if self.recipe.tasks.reads_logs else ""
        facts = read_facts(row, goal := Goal.of(fields))
        dice = Random(f"{self.recipe.seed} {fields}")
        # A logged reply was written for the tool as it is.
        if dice.random() < self.options.vary_tools and not (logged or task.logged_reply):
            goal, facts = varied(goal, facts, dice)
            fields |= goal.as_fields()
        return replace(task, fields=fields, facts=facts, logged_reply=logged)

    def student_prompt(self, task: Task, dialogue: Dialogue, step: Step) -> list[Message]:
        return Request.of(task.fields).prompt(dialogue, step)

    def tool_schemas(self, task: Task) -> tuple[ToolSchema, ...]:
        return tuple(Goal.of(task.fields).tools)

    def stated(self, task: Task) -> tuple[str, ...]:
        """The other arguments. Where facts name no argument, any of these could be a fact's."""
        goal = Goal.of(task.fields)
        if task.facts and not goal.missing:
            return ()
        return tuple(topic for name, topic in goal.topics().items() if name not in goal.missing)

    def fact_reply(self, facts: Sequence[Fact], others: int = 0) -> str:
        """A value needs no name if the question asked for nothing else."""
        name, colon, value = facts[0].text.partition(": ")
        if not (colon and facts[0].topic.startswith(name)):
            return super().fact_reply(facts)
        return "; ".join(fact.text for fact in facts) if facts[1:] or others else value

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        return Verdict(False, "an argument's value is meant to be told")

    def solution(self, task: Task) -> None:
        return None

    def reference(self, task: Task) -> str | None:
        """The reference without the values that the user has yet to tell, which no row may hold.

        It is right only once every needed fact is told.
        """
        goal = Goal.of(task.fields)
        untold = {name for place, name in enumerate(goal.missing) if place not in task.told}
        calls = _as_told(task, goal)
        has_unnamed_gap = not goal.missing and needed(task.facts or ()).difference(task.told)
        if has_unnamed_gap or any(untold.intersection(call.arguments) for call in calls):
            return None
        return json.dumps([_first_listed(call._asdict()) for call in calls], ensure_ascii=False)

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        goal = Goal.of(task.fields)
        _, made = split_calls(attempt, goal.tools)
        if not made:
            return Verdict(False, "it calls no tool")
        if any(call.is_broken for call in made):
            return Verdict(False, "its call cannot be parsed")
        if needed(task.facts or ()).difference(task.told):
            return Verdict(False, "it guesses: the user has not yet told all that the call needs")
        calls = [Call(call.name, call.parsed_arguments) for call in made]
        is_exact, reference = self.options.exact_text, _as_told(task, goal)
        judge = None if is_exact else self._judge
        verdict = await compared(calls, reference, goal.offered, judge, _conversation(task))
        if is_exact and verdict.holds is None:
            return Verdict(False, "one of its texts is not among the reference's")
        return verdict

    def asking_figures(self, task: Task, *, asked: bool) -> dict[str, Figure]:
        figures = super().asking_figures(task, asked=asked)
        # Where a tool requires nothing, the student need not read the request at all.
        if "Needless asks" in figures and Goal.of(task.fields).required_count:
            figures["Needless asks, if the tool requires something"] = Figure(asked)
        return figures

    async def review(self, task: Task, ending: Ending) -> dict[str, Figure]:
        figures, dialogue, recipe = await super().review(task, ending), ending.dialogue, self.recipe
        wanted = needed(task.facts or ())
        useful = sum(
            bool(wanted.intersection(exchange.facts) - state_of(dialogue[:place]))
            for place, exchange in enumerate(dialogue)
        )
        figures["Asks that get a needed fact"] = Figure(useful, ending.asked)
        # Where the best of several candidates was followed, the call is not the student's choice.
        if recipe.ask.candidates > 1 or recipe.peer or recipe.solver:
            return figures
        if len(wanted) == 1 < Goal.of(task.fields).required_count:
            # Where nearly every argument is missing, any question would get one.
            got = set(ending.first_reply.facts) if ending.first_reply else set()
            is_alone = got == wanted and ending.first_reply and not ending.first_reply.others
            figures["Hard tasks: the first question gets the argument"] = Figure(wanted <= got)
            figures["Hard tasks: it asks for that argument alone"] = Figure(bool(is_alone))
        task, attempt = after(task, dialogue), ending.answer.text if ending.answer else ""
        if calls := split_calls(attempt, self.tool_schemas(task))[1]:
            made = [Call(call.name, call.parsed_arguments) for call in calls]
            figures["Invented values"] = Figure(_invents(task, made))
            figures["Turns to the call"] = Figure(ending.asked + 1, amount=True)
        return {"Right calls": mean_grade(await self.grade(task, attempt))} | figures


def _as_told(task: Task, goal: Goal) -> list[Call]:
    """The reference without the missing arguments that the user has not told.

    One stays if the tool requires it and the row says that it need not be asked for.
    """
    untold = {
        name
        for place, (name, fact) in enumerate(zip(goal.missing, task.facts or (), strict=False))
        if place not in task.told and (fact.needed or not goal.requires(name))
    }
    return [
        Call(name, {key: value for key, value in arguments.items() if key not in untold})
        for name, arguments in goal.reference
    ]


def _first_listed(value: Any) -> Any:
    """A part of a reference with the first of its right values, at every depth."""
    match right_values(value)[0]:
        case dict(parts):
            chosen = {key: _first_listed(part) for key, part in parts.items()}
            return {key: part for key, part in chosen.items() if part is not None}
        case list(items):
            return list(map(_first_listed, items))
        case plain:
            return plain


def _invents(task: Task, calls: Sequence[Call]) -> bool:
    """Whether a call of the right tool fills an argument that the user has not given."""
    goal = Goal.of(task.fields)
    if not goal.missing and needed(task.facts or ()).difference(task.told):
        return True
    reference = _as_told(task, goal)
    for name, arguments in calls:
        right = [call.arguments for call in reference if call.name == name]
        for key, value in arguments.items() if right else ():
            is_given = any(right_values(given.get(key)) != [None] for given in right)
            if not is_given and value not in (None, goal.offered[name].default_of(key)):
                return True
    return False


def _conversation(task: Task) -> str:
    """What the judge is shown: the conversation, and what the user has told since."""
    said = transcript(Request.of(task.fields).messages, user="User", assistant="Assistant")
    told = (f"User: {fact.text}" for i, fact in enumerate(task.facts or ()) if i in task.told)
    return "\n\n".join((said, *told))
