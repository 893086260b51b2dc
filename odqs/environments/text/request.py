"""A user's request, with what only the user knows and what a good answer is."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from odqs.core.messages import chat, spoken, text_of
from odqs.core.records import Dialogue, Message
from odqs.recipe import Step
from odqs.tasks import Column, RowError, holds_messages, list_in, messages_in, truth_of, unpacked
from odqs.tasks.cells import BULLET

COLUMNS = (
    Column("question", ("request", "prompt"), required=False),
    Column("messages", ("conversation", "conversations"), required=False),
    Column("system", ("system_prompt",), required=False),
    Column("notes", required=False),
    Column("reference", ("answer", "expected"), required=False),
    Column("references", required=False),
    Column("rubric", ("criteria",), required=False),
    Column("complete", required=False),
    Column("data", required=False),
)


@dataclass(frozen=True)
class Request:
    """`history` is all that came before `question`, the user's last message, and
    `steps` are the tool calls and results that came after it.

    Any one of `references` is right. `data` is for the user's own grader.
    """

    question: str
    history: list[Message]
    notes: str
    references: list[str]
    rubric: list[str]
    data: Any
    steps: list[Message] = field(default_factory=list)

    @classmethod
    def of(cls, fields: Mapping[str, str]) -> Self:
        return cls(
            question=fields["question"],
            history=json.loads(fields.get("history", "[]")),
            notes=fields.get("notes", ""),
            references=json.loads(fields.get("references", "[]")),
            rubric=json.loads(fields.get("rubric", "[]")),
            data=json.loads(fields.get("data", "null")),
            steps=json.loads(fields.get("steps", "[]")),
        )

    @property
    def messages(self) -> list[Message]:
        return [*self.history, Message(role="user", content=self.question), *self.steps]

    def prompt(self, dialogue: Dialogue, step: Step) -> list[Message]:
        """The row's conversation, then the dialogue. A recipe's system message leads the row's."""
        opening = [Message(role="system", content=step.system)] if step.system else []
        later = self.continued(dialogue, step.instruction)
        return [*conversation_of([*opening, *self.history]), *later]

    def continued(self, dialogue: Dialogue, *instructions: str | None) -> list[Message]:
        """The messages from the request on. After a tool's result, instructions stand alone."""
        if not self.steps:
            return chat(None, [self.question, *spoken(dialogue)], *instructions)
        later = chat(None, ["", *spoken(dialogue)], *instructions)
        asked = Message(role="user", content=self.question)
        return [asked, *self.steps, *(later if later[0]["content"] else later[1:])]


def read_request(row: Mapping[str, Any], *, logs: bool) -> dict[str, str]:
    """The fields that `Request.of` reads, and `complete`."""
    messages, _ = read_conversation(row, logs=logs)
    asked = max(i for i, message in enumerate(messages) if message["role"] == "user")
    history, (last, *steps) = messages[:asked], messages[asked:]
    fields = {"question": last["content"], "notes": _notes(row.get("notes", ""))}
    structured = {
        "history": history,
        "steps": steps,
        # A list in the text of "reference" is left whole, since the answer itself may be a list.
        "references": _texts(list_in(row.get("references", []), "references"))
        or _texts(row.get("reference", [])),
        "rubric": _rubric(row.get("rubric", [])),
        "data": unpacked(row.get("data")),
    }
    fields |= {name: json_of(value) for name, value in structured.items() if value}
    if "complete" in row:
        if (complete := truth_of(row["complete"])) is None:
            raise RowError(f'"complete" is "{row["complete"]!s:.40}". Write true or false.')
        if not (complete or fields["notes"]):
            raise RowError(
                '"complete" is false, but there are no "notes" for a reply to draw on. '
                "Add what the user knows."
            )
        fields["complete"] = json_of(complete)
    return {name: value for name, value in fields.items() if value}


def read_conversation(row: Mapping[str, Any], *, logs: bool) -> tuple[list[Message], str]:
    """The messages up to the user's or a tool's last, and the assistant's reply or "".

    Without `logs`, a request beside a conversation that has answered it is asked once more.
    """
    messages = messages_in(row["messages"]) if "messages" in row else []
    if "question" in row:
        cell = row["question"]
        said = messages_in(cell if holds_messages(cell) else [{"role": "user", "content": cell}])
        # Some data sets hold the request twice: alone, and as the conversation's end.
        is_answered = logs and messages[-1:] and messages[-1]["role"] == "assistant"
        ends = [messages, messages[:-1]] if is_answered else [messages]
        messages += [] if any(end[-len(said) :] == said for end in ends) else said
    if "system" in row:
        if not isinstance(row["system"], str):
            raise RowError('"system" holds a list or a mapping. Make it text.')
        messages.insert(0, Message(role="system", content=row["system"].strip()))
    messages = conversation_of(messages)
    if not any(message["role"] == "user" for message in messages):
        raise RowError(
            'no request. Give a "question" or "messages" column, or name yours in '
            "tasks.columns.question or tasks.columns.messages."
        )
    if messages[-1]["role"] == "assistant":
        return messages[:-1], "" if "tool_calls" in messages[-1] else messages[-1]["content"]
    return messages, ""


def conversation_of(messages: Iterable[Message]) -> list[Message]:
    """One system message at most, then turns that alternate, as chat templates require."""
    joined: list[Message] = []
    for message in sorted(messages, key=lambda m: m["role"] != "system"):
        joined.append(message.copy())
        if joined[1:] and joined[-2]["role"] == message["role"] != "tool":
            texts = (joined.pop(-2)["content"], message["content"])
            joined[-1]["content"] = "\n\n".join(texts) if texts[1] else texts[0]
    return joined


def transcript(messages: Iterable[Message], **names: str) -> str:
    """The messages of the roles in `names`, each under its name. Calls go with "tool"."""
    said = ((m["role"], text_of(m) if "tool" in names else m["content"]) for m in messages)
    return "\n\n".join(f"{names[role]}: {text}" for role, text in said if role in names and text)


def _notes(cell: Any) -> str:
    if isinstance(cell, Mapping):
        # Parquet gives every row all the keys of a column, with nulls for those that it lacks.
        cell = [f"{name}: {_text(value)}" for name, value in cell.items() if value is not None]
    return "\n".join(_texts(cell))


def _rubric(cell: Any) -> list[str]:
    if isinstance(cell, str):
        lines = [line.strip() for line in cell.splitlines() if line.strip()]
        if all(map(BULLET.match, lines)):
            return _texts([BULLET.sub("", line) for line in lines])
    criteria = list_in(cell, "rubric")
    if not all(isinstance(item, str) for item in criteria):
        raise RowError(
            '"rubric" is neither text nor a list of texts. Write one for each criterion.'
        )
    return _texts(criteria)


def _texts(cell: Any) -> list[str]:
    items = cell if isinstance(cell, list) else [cell]
    return [text for item in items if item is not None and (text := _text(item))]


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else json_of(value)


def json_of(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
