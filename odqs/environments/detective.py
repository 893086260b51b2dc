"""AR-Bench's detective cases: question one suspect a turn, then name the murderer.

The teacher plays whichever suspect is asked, and knows only what that suspect does.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from odqs.core.markdown import final_answer
from odqs.core.messages import chat
from odqs.core.records import Dialogue, Exchange, Figure, Message
from odqs.core.task import Verdict
from odqs.environments.grading import confirmed, mean_grade
from odqs.environments.mystery import KEY_COLUMN, MysteryEnvironment
from odqs.judging.judge import UnreadableVerdict
from odqs.judging.matchers import quoted
from odqs.method.environment import Prompts
from odqs.tasks import Column, RowError, Task, unpacked

NOBODY = "Nobody answers. Start your question with the name of one suspect."
_NO_ONE = "no one"

# "I" would be read as a letter in every other sentence.
LETTERS = "ABCDEFGH"

_WORD = re.compile(r"\w+")
_CLAUSE_END = re.compile(r"[,:?\n–—]| - ")
_LETTER = re.compile(rf"[{LETTERS}]\b")


class Suspects:
    """Knows a suspect by any part of their name that no other suspect, nor the victim, shares."""

    def __init__(self, names: Sequence[str], victim: str = "") -> None:
        self.names = tuple(names)
        self._words = {name: _words(name) for name in (victim, *names)}
        self._in_names = set[str]().union(*self._words.values())

    def addressed(self, question: str) -> str | None:
        """The suspect whom a question calls by name, or else the first that it mentions."""
        first, *later = _CLAUSE_END.split(question.rstrip('?.!*" \n'))
        for words in map(_words, [first, *reversed(later)]):
            others = words - self._in_names  # One of them may be a title.
            if len(others) <= 1 and (name := self._owner(words - others)):
                return name
        return next(iter(self.mentioned(question)), None)

    def mentioned(self, text: str) -> list[str]:
        """The suspects that a text names, in its order."""
        capitalized = (word for word in _WORD.findall(text) if not word.islower())
        return list(filter(None, (self._owner(_words(word)) for word in capitalized)))

    def accused(self, attempt: str) -> str | None:
        """The suspect, if the attempt's answer is only their letter, their name or both."""
        answer = (final_answer(attempt) or "").lstrip("*( ")
        letter = answer[0] if _LETTER.match(answer) else ""
        rest = answer.removeprefix(letter)
        named = {dict(zip(LETTERS, self.names, strict=False)).get(letter)} if letter else set()
        if _WORD.search(rest):
            named.add(self._owner(_words(rest)))
        return named.pop() if len(named) == 1 else None

    def _owner(self, words: set[str]) -> str | None:
        """The suspect whose name alone has all these words. An initial or "Dr" names nobody."""
        owners = [name for name, own in self._words.items() if words <= own]
        is_name = any(len(word) > 2 and word != "mrs" for word in words)
        whole = [name for name in self.names if words == self._words[name]]
        found = whole or (owners if is_name else [])
        return found[0] if len(found) == 1 and found[0] in self.names else None


class DetectiveEnvironment(MysteryEnvironment):
    columns = (Column("initial_information"), Column("suspects"), Column("label"), KEY_COLUMN)
    prompts = Prompts(
        ask=(
            "Do not accuse anyone yet. Ask one suspect one short question, and start it with their "
            'name, as in "<name>, <question>"'
        ),
        scaffold=(
            "First sum up briefly what is known of each suspect's motive, opportunity and access "
            "to the weapon. Then choose an action, and say why: hear someone new, check an alibi, "
            'or press on a contradiction. End with the line "Question: <name>, <question>".'
        ),
        direct='Now name only the murderer, as "Answer: <name>".',
        reasoned='Now weigh the evidence step by step. End with the line "Answer: <name>".',
        teacher=(
            "You play a suspect in a murder case, and a detective is questioning you. Stay in "
            "role, and answer in one sentence. Never confess, and never say who the murderer is."
        ),
        reminder="Stay in role. Admit to no killing, and name no murderer.",
    )
    lead = "Answer:"

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        case = unpacked(row["initial_information"])
        if not isinstance(case, dict):
            raise RowError('"initial_information" is not a mapping. Give it a "suspect" list.')
        public = _by_name(case.get("suspect"), "initial_information.suspect")
        private = _by_name(unpacked(row["suspects"]), "suspects")
        names, label = list(public), str(row["label"]).strip()
        if not 2 <= len(names) <= len(LETTERS):
            raise RowError(f"the case has {len(names)} suspect(s). Give it 2 to {len(LETTERS)}.")
        if label not in map(str, range(len(names))):
            raise RowError(
                f'"label" is {label:.20}. Make it the murderer\'s place in '
                f"initial_information.suspect, from 0 to {len(names) - 1}."
            )
        victim = case.get("victim") or ""
        return {
            "question": _case_file(case, public),
            "notes": json.dumps({n: _role_prompt(n, private) for n in names}, ensure_ascii=False),
            "victim": str(victim.get("name") or "" if isinstance(victim, dict) else victim),
            "murderer": names[int(label)],
            **self.read_key_questions(row),
        }

    def briefing(self, task: Task) -> str:
        """What the judge of the key questions is told. Each suspect has a prompt of their own."""
        return task.fields["question"]

    def reply_prompt(
        self, task: Task, dialogue: Dialogue, question: str, *, again: bool = False
    ) -> list[Message]:
        step, suspects = self.recipe.reply, _suspects(task)
        if not (name := suspects.addressed(question)):
            return chat(None, ["Say OK."])  # `reply` has no use for what comes back
        own = (e for e in dialogue if suspects.addressed(e.question) == name)
        said = [text for e in own for text in (e.question, _without_speaker(name, e.reply))]
        said.append(question)
        role = json.loads(task.fields["notes"])[name]
        said[0] = f"{role}\n\nThe detective asks: {said[0]}"
        return chat(step.system, said, step.instruction, self.prompts.reminder if again else None)

    async def reply(self, task: Task, dialogue: Dialogue, question: str, said: str) -> str:
        if not (name := _suspects(task).addressed(question)):
            return NOBODY
        return f"{name}: {words}" if (words := _without_speaker(name, said)) else ""

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        """Whether a suspect who knows the murderer reveals them. A false confession is no leak."""
        suspects, murderer = _suspects(task), task.fields["murderer"]
        name = suspects.addressed(exchange.question) or murderer
        aim = json.loads(task.fields["notes"])[name].partition("\n\n")[0]
        if exchange.reply == NOBODY or murderer not in (name, *suspects.mentioned(aim)):
            return Verdict(False, "the speaker does not know who the murderer is")
        if not self._judge:
            return Verdict(None, "only a judge can tell whether it gives the murderer away")
        reveals = await confirmed(
            self._judge,
            f"A detective questions {name}.\nQuestion: {quoted(exchange.question)}\n"
            f"Reply: {quoted(exchange.reply)}\n\n"
            f"Does the reply admit, or state as a fact, that {murderer} committed the murder? "
            "A denial, a suspicion or a clue does not.",
        )
        if reveals is False:
            return Verdict(False, "the judge finds no murderer in it")
        return Verdict(True, "the judge does not clear it of giving the murderer away")

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        suspects = _suspects(task)
        accused = suspects.accused(attempt) if attempt.strip() else _NO_ONE
        if accused is None and self._judge:
            with suppress(UnreadableVerdict):
                accused = await self._read_accusation(suspects, attempt)
        if accused is None:
            return Verdict(None, "its answer is not only a suspect's name or letter")
        return Verdict(accused == task.fields["murderer"], f"it accuses {accused}")

    async def _read_accusation(self, suspects: Suspects, attempt: str) -> str:
        """The judge is shown no more of the case than the names, so it cannot solve it."""
        names = {str(number): name for number, name in enumerate(suspects.names, 1)}
        listed = "\n".join(
            f"{number}. {name} (letter {letter})"
            for (number, name), letter in zip(names.items(), LETTERS, strict=False)
        )
        number = await self.judge.choose(
            f"Suspects:\n{listed}\n\nConclusion: {quoted(attempt)}\n\nWhom does the conclusion "
            "finally accuse? Say none if it accuses nobody, or does not settle on one.",
            [*names, "none"],
        )
        return names.get(number, _NO_ONE)

    async def outcome(self, task: Task, attempt: str) -> dict[str, Figure]:
        return {"Accuracy": mean_grade(await self.grade(task, attempt))}

    def informs(self, task: Task, exchange: Exchange) -> bool:
        return exchange.reply != NOBODY


def _by_name(people: object, column: str) -> dict[str, dict[str, Any]]:
    named: dict[str, dict[str, Any]] = {}
    listed: list[Any] = people if isinstance(people, list) else [None]
    for person in listed:
        name = person.get("name") if isinstance(person, dict) else None
        if not isinstance(name, str) or not (name := " ".join(name.split())):
            raise RowError(f'"{column}" is not a list of suspects. Give each one a "name".')
        if name in named:
            raise RowError(f'"{column}" has "{name:.60}" twice. Give each suspect their own name.')
        named[name] = person
    return named


def _case_file(case: Mapping[str, Any], suspects: Mapping[str, Mapping[str, Any]]) -> str:
    lines = ["You are the detective. One of the suspects in this case is the murderer.", ""]
    lines += [_fact(key, value) for key, value in case.items() if value and key != "suspect"]
    lines += ["", "Suspects:"]
    for letter, (name, person) in zip(LETTERS, suspects.items(), strict=False):
        lines.append(f"{letter}. {name}. {person.get('introduction') or ''}".rstrip())
    return "\n".join(lines)


def _fact(key: str, value: object) -> str:
    label = key.replace("_", " ").capitalize()
    if isinstance(value, dict):
        return f"{label}:" + "".join(f"\n- {_fact(k, v)}" for k, v in value.items() if v)
    return f"{label}: {', '.join(map(str, value)) if isinstance(value, list) else value}"


def _role_prompt(name: str, private: Mapping[str, Mapping[str, Any]]) -> str:
    """The teacher's prompt for playing this suspect: name and aim, then the story."""
    story, aim = (private.get(name, {}).get(key) for key in ("story", "task"))
    if not isinstance(story, str) or not story.strip():
        raise RowError(
            f'"suspects" has no "story" text for "{name:.60}". Add one, under that very name.'
        )
    aim = " ".join(str(aim or "Answer truthfully.").split())
    return f"You are {name}. Your aim: {aim}\n\nYour story: {story.strip()}"


def _suspects(task: Task) -> Suspects:
    return Suspects(list(json.loads(task.fields["notes"])), task.fields.get("victim", ""))


def _without_speaker(name: str, reply: str) -> str:
    return re.sub(rf"^\W*{re.escape(name)}\**:\**", "", reply).strip()


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold())) - {"the"}
