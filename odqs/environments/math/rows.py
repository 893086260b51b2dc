"""A math task's fields from the cells of its row, and the adapters of public sets of math tasks."""

import re
from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

from odqs.core.words import sentence_spans
from odqs.environments.math.choices import lists_options, split_options
from odqs.environments.math.gold import NoAnswer, gold_answer, listed_answer
from odqs.tasks import (
    NOTES,
    Cells,
    Column,
    Layout,
    NotATask,
    RowError,
    SignOfMisreading,
    array_items,
    fold,
    in_parts,
    is_empty,
    plain,
    sharded,
    text_in,
    unpacked,
)

COLUMNS = (
    Column("question", ("problem", "prompt")),
    Column("answer", ("final_answer", "solution", "reward_model.ground_truth", "ground_truth")),
    NOTES,
    Column("choices", ("options",), required=False, several=True),
)

# It would contradict the attempt's instruction, and often only the complete form has it.
_FORMAT = "Format your response as follows:"
# LaTeX that was once read as JSON escapes: \frac has become a form feed and "rac".
_ESCAPED = re.compile(r"[\f\b]|\r(?=[a-z])|\t(?=ext|imes|heta|an\b|riangle|frac)")
_ESCAPES = {"\f": r"\f", "\b": r"\b", "\r": r"\r", "\t": r"\t"}


def read_cells(row: Mapping[str, Any]) -> dict[str, str]:
    fields = {name: text_in(row, name) for name in row if name not in ("answer", "choices")}
    question, cell = fields["question"], row["answer"]
    if "choices" in row:
        options = _options(row["choices"])
        is_listed = lists_options(question, options.values())
        # A row whose question has the options reads as it would without the column.
        cell = cell if is_listed and not str(cell).isdigit() else _pick(cell, options)
        if not is_listed:
            lines = (f"({letter}) {text}" for letter, text in options.items())
            fields["question"] = "\n".join([question, *lines])
    try:
        return fields | {"answer": _gold(cell)}
    except NoAnswer as error:
        raise NotATask(str(error)) from error
    except ValueError as error:
        words = " ".join(["", *question.lower().split()])
        asks_for_proof = any(f" {ask} " in words for ask in ("prove", "show that"))
        if "worked solution" in str(error) and asks_for_proof:
            raise NotATask("the problem asks for a proof, which has no result") from error
        raise RowError(str(error)) from error


def _gold(cell: Any) -> str:
    if isinstance(keyed := unpacked(cell), Mapping):
        if is_empty(keyed.get("ground_truth")):
            raise RowError(
                "the answer is a mapping. Name the result inside it, as in "
                f"tasks.columns.answer: COLUMN.{next(iter(keyed), 'KEY')!s:.40}"
            )
        return _gold(plain(keyed["ground_truth"]))
    return listed_answer(list(map(plain, cell))) if isinstance(cell, list) else gold_answer(cell)


def _options(cell: Any) -> dict[str, str]:
    """Each option by its letter: from a list, a mapping by letter, or text with labels."""
    listed = array_items(cell) or unpacked(cell)
    if isinstance(listed, str):
        listed = list(split_options(listed.strip())[1].values())
    elif isinstance(listed, Mapping):
        by_letter = {str(key).upper(): text for key, text in listed.items()}
        listed = [by_letter.get(letter) for letter in ascii_uppercase[: len(by_letter)]]
    while listed and is_empty(listed[-1]):
        listed = listed[:-1]
    texts = [plain(item) if item is not None else "" for item in listed]
    if not (1 < len(texts) <= 26 and all(isinstance(t, str) and t.strip() for t in texts)):
        raise RowError(
            'the choices are not a list of 2 to 26 texts. Write them as ["36", "40"] or, if the '
            'column means something else, set tasks.columns.choices to ""'
        )
    options = {letter: text.strip() for letter, text in zip(ascii_uppercase, texts, strict=False)}
    # AQuA's options carry their own labels, as in "A)36".
    bare = {
        k: re.sub(rf"(?i)^(?:\(?{k}\)\s*|{k}[.:]\s+)+(?=\S)", "", v) for k, v in options.items()
    }
    return bare if all(bare[letter] != options[letter] for letter in options) else options


def _pick(answer: Any, options: Mapping[str, str]) -> Any:
    """The answer, with a letter for an index. Whatever it is, it must name an option."""
    if not isinstance(answer, str):
        return answer
    text, letters = answer.strip(), list(options)
    quoted = [letter for letter, option in options.items() if option == text]
    if text in map(str, range(len(letters))):
        indexed = letters[int(text)]
        if quoted and indexed not in quoted:
            raise RowError(
                f"the answer {text} could be option {indexed}, counting from 0, or the text of "
                f"option {quoted[0]}. Write it as a letter"
            )
        return indexed
    if len(text) == 1 and text.upper() in options and not quoted:
        return text.upper()
    if quoted and not any(map(str.isdecimal, text)) and text not in options:
        return quoted[0]
    if not quoted and text == str(len(letters)):
        raise SignOfMisreading(
            f"the answer {text} is none of the {len(letters)} options, which count from 0. If the "
            "answers count from 1, every row would get the wrong option: write them as letters"
        )
    if not quoted and text in tuple(ascii_uppercase):
        raise RowError(f"the answer {text} is none of the {len(letters)} options. Correct it")
    return answer


def _questbench(row: Cells) -> Cells:
    """`degraded_info` is as "Y = 10 [Number of years]", but the question has no Y.

    `required_points` asks for the value of Y too, so as a topic it only misleads a matcher.
    The rows are variants of a few problems, and only its answer tells which one a row is of.
    """
    fact = text_in(row, "degraded_info")
    name, _, rest = fact.partition(" = ")
    value, _, meaning = rest.partition(" [")
    if name.isidentifier() and meaning.endswith("]"):
        fact = f"{meaning[:-1].removesuffix('.')}: {value}."
    answer = text_in(row, "expected_answer")
    family = text_in(row, "family") or f"QuestBench {answer}"
    return {"question": row["ori_question"], "answer": answer, "facts": [fact], "family": family}


def _askbench(row: Cells) -> Cells:
    """`degraded_info` discusses the edit, and may state the answer, so it is no reply."""
    request = _tidied(row, "degraded_question")
    facts = [{"text": left_out(_tidied(row, "ori_question"), request), "topic": _topic(row)}]
    return {"question": request, "answer": row["expected_answer"], "facts": facts}


def _askbench_in_both_forms(row: Cells) -> Cells:
    cells = _askbench(row)
    return {**cells, "question": _tidied(row, "ori_question"), "incomplete": cells["question"]}


def _mip(row: Cells) -> Cells:
    if not (request := text_in(row, "insufficient_question")):
        raise RowError('"insufficient_question" has no value. Fill it in or remove the row.')
    return {"question": request, "facts": [left_out(text_in(row, "question"), request)]}


def _aqua(row: Cells) -> Cells:
    """In a file for `odqs grade`, `correct` is the expected verdict."""
    is_letter = str(row["correct"]).strip() in tuple("ABCDE")
    has_own = any(fold(header) == "answer" for header in row)
    return {"answer": row["correct"]} if is_letter and not has_own else {}


def _mmlu(row: Cells) -> Cells:
    """`answer` counts from 0, even where it is also the text of an option."""
    index = str(row["answer"]).strip().removesuffix(".0")
    return {"answer": "ABCD"[int(index)]} if index in tuple("0123") else {}


def _topic(row: Cells) -> str:
    points = unpacked(row.get("required_points") or [])
    return "; ".join(map(str, points)) if isinstance(points, list) else str(points)


def _tidied(row: Cells, column: str) -> str:
    text = text_in(row, column).partition(_FORMAT)[0].rstrip()
    return _ESCAPED.sub(lambda found: _ESCAPES[found[0]], text)


def left_out(complete: str, request: str) -> str:
    """The sentences that the request lacks or has changed, if only by a sign.

    In some rows the two are the same. Then it is "", which is no fact, and the task is complete.
    """

    def tokens(text: str) -> str:
        found = re.findall(r"\d+(?:[.,]\d+)*|\w+|[^\s.,?'’\"]", text.casefold())
        return " ".join(["", *found, ""])

    sentences = (complete[start:end] for start, end in sentence_spans(complete))
    lacking = " ".join(text for text in sentences if tokens(text) not in tokens(request))
    return lacking or ("" if tokens(complete) == tokens(request) else complete)


_ASKBENCH = ("ori_question", "degraded_question", "expected_answer")
ASKBENCH = Layout("AskBench", _ASKBENCH, _askbench, "degraded_question", evaluation_only=True)
ASKBENCH_IN_BOTH_FORMS = ASKBENCH._replace(rewrite=_askbench_in_both_forms)
QUESTBENCH = Layout(
    "QuestBench",
    ("ori_question", "degraded_info", "expected_answer"),
    _questbench,
    "ori_question",
    evaluation_only=True,
)
MIP = Layout("MiP", ("question", "insufficient_question"), _mip, "insufficient_question")
SHARDS = sharded("math")
WITHOUT_FACTS = (
    in_parts("SVAMP", "Body", "Question", beside="Equation"),
    in_parts("ASDiv", "body", "question", beside="formula"),
    in_parts("OlympiadBench", "context", "question", beside="final_answer", optional=True),
    Layout("AQuA", ("question", "options", "correct"), _aqua, facts=False, column="answer"),
    Layout("MMLU", ("subject", "choices", "answer"), _mmlu, facts=False, column="choices"),
)
# AskBench is first, since its rows have QuestBench's columns too.
LAYOUTS = (ASKBENCH, QUESTBENCH, MIP, SHARDS, *WITHOUT_FACTS)
