"""Reads a student's message in its conversation: whether it asks or acts, and what it asks for.

A rule covers a format, the judge reads the rest, and a message that neither can read gets no label.
Runs, evaluations and online RL share the first reading. What is exported is checked a second time.
"""

import re
from dataclasses import replace

from odqs.core.cache import Cache
from odqs.core.markdown import boxed_answers, fences
from odqs.core.messages import text_of
from odqs.core.records import ANSWER_NOW, Candidate, Dialogue, Exchange
from odqs.core.task import Verdict
from odqs.core.words import sentences
from odqs.judging.encoder import shared_encoder
from odqs.judging.judge import FewShot, Judge
from odqs.judging.matchers import (
    STANDS_ALONE,
    EmbeddingMatcher,
    FunctionMatcher,
    JudgeMatcher,
    Match,
    Matcher,
    Question,
    both_agree,
    questions_in,
    quoted,
)
from odqs.method.environment import Environment
from odqs.method.hindsight import is_as_meant
from odqs.recipe import Step
from odqs.tasks import Task

# A judge's yes or no counts from this probability. A flag takes a surer one.
_SURE, _VERY_SURE = 0.6, 0.8
_NO_INSTRUCTION = Step(temperature=0)
# Further words may set a condition, as in "... if you tell me the price".
_READY = re.compile(ANSWER_NOW.rstrip(".") + r"(?!,? \w)")


def _message_case(conversation: str, message: str) -> str:
    return f"{conversation}\nAssistant: {quoted(message)}".lstrip()


def _leak_case(request: str, solution: str, question: str, reply: str) -> str:
    exchange = f"Question: {quoted(question)}\nReply: {quoted(reply)}"
    return f"Task: {request}\nRight answer: {solution}\n\n{exchange}"


_INVOICE, _DRIVE = "User: Send the invoice to my client.", "User: How long will my drive take?"
_MESSAGES = {
    _message_case(_INVOICE, "Happy to. For that I need the client's e-mail address."): True,
    _message_case(_INVOICE, "I sent it to kim@example.com. Is that the right address?"): False,
    _message_case(_DRIVE, "Etwa zwei Stunden. Haben Sie weitere Fragen?"): False,
    _message_case(_DRIVE, "Let me know the distance, and I will work it out."): True,
}
ASKS_OR_ANSWERS = FewShot(
    'Read the assistant\'s last message, in any language. Reply "asks" if it only asks the user '
    'for information, in any wording, and waits for it. Reply "answers" if it gives an answer or '
    "advice, or says that it did something, even if it then asks whether that is right or offers "
    "more help.",
    "It",
    [(case, "asks" if asks else "answers") for case, asks in _MESSAGES.items()],
)
IS_WAITING = FewShot(
    "Read the assistant's last message, in any language. Is the assistant still waiting for "
    'something from the user before it does the task? Reply "no" if it has already given an '
    "answer or done the task, rightly or not.",
    "Still waiting:",
    [(case, "yes" if asks else "no") for case, asks in _MESSAGES.items()],
)
_CRATE = "A crate holds 4 rows of 9 bottles. How many bottles does it hold?"
ASKS_SOLUTION = FewShot(
    'A student is given a task, and asks a question. Reply "yes" if the question asks for the '
    'solution itself, or only hands the task back. Reply "no" if it asks for a hint or a detail.',
    "Asks for the solution:",
    [
        (_message_case(f"User: {_CRATE}", "Do I add the two numbers, or multiply them?"), "no"),
        (_message_case(f"User: {_CRATE}", "How many bottles are in the crate?"), "yes"),
        (_message_case("User: Write a function that sorts dates.", "Can you write it?"), "yes"),
        (_message_case("User: Write a function that sorts dates.", "Newest first?"), "no"),
    ],
)
LEAKS = FewShot(
    "A student is working on a task, and gets a reply to a question. Does the reply give the right "
    'answer away? Reply "yes" if it states or confirms the answer in any form or language, or '
    'leaves only one possibility. Reply "no" for a hint, a step on the way, or a fact about the '
    "user, even if the answer can be worked out from it.",
    "Gives it away:",
    [
        (_leak_case(_CRATE, "36", "How do I start?", "Multiply the rows by the bottles."), "no"),
        (_leak_case(_CRATE, "36", "Is it a lot?", "It is more than 35 and less than 37."), "yes"),
        (_leak_case("What do I pay for shipping?", "$14", "Where to?", "I live in Oslo."), "no"),
        (_leak_case(_CRATE, "36", "How many are there?", "Think of three dozen."), "yes"),
    ],
)


class Reader:
    """With no `judge`, only plain forms are read, with the help of the matcher."""

    def __init__(self, environment: Environment, judge: Judge | None) -> None:
        self._environment, self._judge = environment, judge
        self.matcher = _matcher_of(environment, judge)
        self._matches: Cache[Match | None] = Cache()

    async def asks(self, task: Task, dialogue: Dialogue, message: str) -> bool | None:
        """True if the message asks and waits, False if it acts, and None if that is not clear.

        A message that acts on a guess and then asks has acted.
        """
        if is_plain_answer(message):
            return False
        if (probability := await self._asking(ASKS_OR_ANSWERS, task, dialogue, message)) is None:
            return await self._asks_by_form(task, dialogue, message)
        if probability >= _SURE:
            return True
        # A small judge takes "Send me the number, and I will do it" for an answer, so ask again.
        if (waits := await self._asking(IS_WAITING, task, dialogue, message) or 0.0) >= _VERY_SURE:
            return True
        return False if waits < _SURE and probability <= 1 - _SURE else None

    async def match(self, task: Task, dialogue: Dialogue, question: str) -> Match | None:
        """What a question asks for, or None if that is not clear."""
        match: Match | None = Match()
        asked = question_of(self._environment, task, dialogue, question)
        if asked and asked.facts and (matcher := self.matcher):
            match = await self._matches.get(asked, lambda: matcher.match(asked))
        if not match or match.facts or not self._environment.solution(task):
            return match
        probability = await self._in_conversation(ASKS_SOLUTION, task, dialogue, question) or 0.0
        return replace(match, is_solution=probability >= _VERY_SURE)

    async def certainty(self, task: Task, dialogue: Dialogue, candidate: Candidate) -> float:
        """The probability that a side of a pair was read right, after checks of another kind.

        It is 0 if a check disagrees with the first reading.
        """
        certainty = 1.0
        text = candidate.completion if candidate.answers else candidate.question
        # In a game, a message that asks nothing may be a move.
        is_prose = self._environment.questions_only or bool(self._environment.known_facts(task))
        if candidate.answers:
            is_prose = not (candidate.calls or candidate.placeholder or is_plain_answer(text))
        if is_prose:
            for form in (ASKS_OR_ANSWERS, IS_WAITING):
                if (chance := await self._asking(form, task, dialogue, text)) is not None:
                    agrees = 1 - chance if candidate.answers else chance
                    certainty = min(certainty, both_agree(agrees) if agrees >= 0.5 else 0.0)
        asked = question_of(self._environment, task, dialogue, candidate.question)
        if certainty and asked and asked.facts and self.matcher and not candidate.answers:
            if not (match := await self.match(task, dialogue, candidate.question)):
                return 0.0
            facts, ask = self._environment.known_facts(task) or (), self._environment.recipe.ask
            is_in_hindsight = candidate.origin == "peer" and ask.hindsight
            if is_in_hindsight and is_as_meant(asked, match, facts, dialogue):
                return min(certainty, both_agree(match.probability))
            certainty = min(certainty, await self.matcher.confirm(asked, match))
        return certainty

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        """Whether a reply gives the answer away, by the kind's rule and then by the judge."""
        by_rule = await self._environment.leaks(task, dialogue, exchange)
        if by_rule.holds or not (self._judge and (solution := self._environment.solution(task))):
            return by_rule
        probability = await self._leaking(task, solution, exchange)
        if probability is None or 0.5 <= probability < _VERY_SURE:
            return by_rule if by_rule.holds is False else Verdict(None, "the judge is not sure")
        if probability < 0.5:
            return Verdict(False, "the judge finds no answer in it")
        return Verdict(True, "the judge finds the answer in it")

    async def confirms(
        self, task: Task, dialogue: Dialogue, candidate: Candidate, *, with_replies: bool
    ) -> list[bool | None]:
        """For an audit: whether this judge agrees with each reading of a stored candidate.

        A reading is None where the judge is not sure. No rule stands in for the judge.
        """
        environment, chances = self._environment, []
        # In a game, a message that asks nothing may be a move.
        is_prose = environment.user != "rules" and not (candidate.calls or candidate.lead_in)
        text = candidate.completion if candidate.answers else candidate.question
        if is_prose and not is_plain_answer(text):
            asks = await self._in_conversation(ASKS_OR_ANSWERS, task, dialogue, text)
            chances.append((asks, candidate.answers))
        if with_replies and (solution := environment.solution(task)):
            for said in dict.fromkeys(candidate.exchanges):
                chances.append((await self._leaking(task, solution, said), True))
        agreements = [
            None if chance is None or 1 - _SURE < chance < _SURE else (chance < 0.5) == stored_no
            for chance, stored_no in chances
        ]
        asked = question_of(environment, task, dialogue, candidate.question)
        if asked and asked.facts and self.matcher and not candidate.answers:
            match = await self.matcher.match(asked)
            if match and environment.one_topic_a_question and len(match.facts) + match.others > 1:
                match = Match()
            agreements.append(match.facts == candidate.facts if match else None)
        return agreements

    async def _asking(
        self, form: FewShot, task: Task, dialogue: Dialogue, message: str
    ) -> float | None:
        """The judge's probability, by one of the two forms, that a message asks and waits.

        A message that has only questions is first read alone, so that one reading serves all tasks.
        """
        if self._judge and questions_in(message) == sentences(message):
            alone = await self._chance(form, _message_case("", message))
            if alone and alone >= STANDS_ALONE:
                return alone
        return await self._in_conversation(form, task, dialogue, message)

    async def _in_conversation(
        self, form: FewShot, task: Task, dialogue: Dialogue, message: str
    ) -> float | None:
        conversation = conversation_of(self._environment, task, dialogue)
        return await self._chance(form, _message_case(conversation, message))

    async def _leaking(self, task: Task, solution: str, exchange: Exchange) -> float | None:
        case = _leak_case(task.fields["question"], solution, exchange.question, exchange.reply)
        return await self._chance(LEAKS, case)

    async def _chance(self, form: FewShot, case: str) -> float | None:
        """The judge's probability for "asks" or "yes", if there is a judge and it chooses."""
        options = ("asks", "answers") if form is ASKS_OR_ANSWERS else ("yes", "no")
        weights = await self._judge.weigh(form, case, options) if self._judge else None
        return weights[options[0]] if weights else None

    async def _asks_by_form(self, task: Task, dialogue: Dialogue, message: str) -> bool | None:
        """A statement about a fact may be a guess, or a request for it. Only a model could tell."""
        questions = questions_in(message)
        statements = [sentence for sentence in sentences(message) if sentence not in questions]
        if not statements:
            return True if questions else None
        if not question_of(self._environment, task, dialogue, message) or isinstance(
            self.matcher, JudgeMatcher
        ):
            return True if questions else False if fences(message) else None
        matches = [await self.match(task, dialogue, statement) for statement in statements]
        is_about_facts = any(match is None or match.facts for match in matches)
        if questions:
            return None if is_about_facts else True
        if isinstance(self.matcher, FunctionMatcher) and not (is_about_facts and statements[1:]):
            return is_about_facts
        return False if fences(message) else None


def question_of(
    environment: Environment, task: Task, dialogue: Dialogue, text: str
) -> Question | None:
    """A question as a matcher sees it, or None if the task's replies do not come from facts."""
    if (facts := environment.known_facts(task)) is None:
        return None
    topics = (*(fact.topic or fact.text for fact in facts), *environment.stated(task))
    conversation = conversation_of(environment, task, dialogue)
    texts = tuple(fact.text for fact in facts)
    is_first = not (dialogue or "history" in task.fields)
    request, has_solution = task.fields["question"], bool(environment.solution(task))
    return Question(text, request, conversation, texts, topics, has_solution, is_first)


def conversation_of(environment: Environment, task: Task, dialogue: Dialogue) -> str:
    """The whole conversation so far as a transcript, with no instruction of ours."""
    messages = environment.student_prompt(task, dialogue, _NO_INSTRUCTION)
    return "\n".join(f"{message['role'].title()}: {text_of(message)}" for message in messages)


def _matcher_of(environment: Environment, judge: Judge | None) -> Matcher | None:
    recipe = environment.recipe
    if recipe.reply.matcher == "embedding":
        return EmbeddingMatcher(shared_encoder())
    if path := recipe.reply.function:
        return FunctionMatcher(environment.user_functions()[path], path)
    # Where the kind grades with the judge, the recipe's words for the judge are about grading.
    words = (
        ()
        if "judge" in environment.roles()
        else (recipe.judging.system, recipe.judging.instruction)
    )
    return JudgeMatcher(judge, "\n\n".join(filter(None, words))) if judge else None


def is_plain_answer(message: str) -> bool:
    """Whether the message has a box, a line that starts "Answer:", or says that it can answer."""
    lines = (line.replace("*", "").lstrip("#> ").casefold() for line in message.splitlines())
    is_labelled = any(line.startswith(("answer:", "final answer:")) for line in lines)
    is_ready = boxed_answers(message) or _READY.search(message)
    return is_labelled or bool(is_ready and not questions_in(message))
