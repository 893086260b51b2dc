"""A request with details moved out of it, and where a request stands in a task's row."""

import json
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from odqs.core.words import sentence_spans
from odqs.tasks import Task

_WORD = re.compile(r"\w+")
_DOCSTRING = re.compile(
    r"""(?P<indent>[ \t]*)[rR]?(?P<quotes>\"{3}|'{3})(?P<text>.*?)(?P=quotes)""", re.S
)


@dataclass(frozen=True)
class Draft:
    """`moved` facts came out of the request. `extra` ones are true, and never were in it."""

    request: str
    moved: tuple[str, ...]
    extra: tuple[str, ...] = ()

    def complete(self, original: str) -> str:
        """The task's complete form: the original, if the request only leaves words of it out.

        New words, such as "some", would mark the vague tasks. So then the complete form keeps
        them too, and has the details put back before its closing question.
        """
        if set(_WORD.findall(self.request.casefold())) <= set(_WORD.findall(original.casefold())):
            return original
        start, _ = sentence_spans(self.request)[-1]
        if start and self.request.endswith("?"):
            return " ".join([self.request[:start].rstrip(), *self.moved, self.request[start:]])
        return " ".join([self.request, *self.moved])


def request_of(cells: Mapping[str, Any], task: Task) -> str:
    """What the user wrote: without a schema, a signature or earlier messages.

    `cells` are the task's row, by column.
    """
    if docstring := _docstring(cells, task):
        return textwrap.dedent(docstring["indent"] + docstring["text"].lstrip()).strip()
    return task.fields["question"] if _is_chat(cells, task) else str(cells["question"]).strip()


def with_request(cells: Mapping[str, Any], task: Task, request: str) -> dict[str, Any]:
    """The cells that change when the request is replaced."""
    if docstring := _docstring(cells, task):
        text = textwrap.indent(
            request.replace(docstring["quotes"], ""), docstring["indent"]
        ).lstrip()
        code, (start, end) = docstring.string, docstring.span("text")
        return {"question": f"{code[:start]}{text}\n{docstring['indent']}{code[end:]}"}
    if not _is_chat(cells, task):
        return {"question": request}
    history = json.loads(task.fields.get("history", "[]"))
    chat = [*history, {"role": "user", "content": request}]
    chat += json.loads(task.fields.get("steps", "[]"))
    # The history holds the system message, and the request may have stood in two columns.
    emptied = {name: "" for name in ("question", "messages", "system") if name in cells}
    return emptied | {"messages" if "messages" in cells else "question": chat}


def _is_chat(cells: Mapping[str, Any], task: Task) -> bool:
    question = cells.get("question")
    is_plain = isinstance(question, str) and not question.lstrip().startswith("[{")
    return "messages" in cells or not is_plain


def _docstring(cells: Mapping[str, Any], task: Task) -> re.Match[str] | None:
    """That of the function to write, where the task is its signature."""
    if not (stub := task.fields.get("stub")):
        return None
    code = str(cells["question"]).replace("\r\n", "\n")
    return _DOCSTRING.search(code, max(0, code.rfind(stub.partition("\n")[0])))
