"""Public sets of function calls, as rows of the `calls` kind.

BFCL keeps its answers, and SGD its tools, in a file beside the rows. `joined_rows` adds those to
each row, so that a layout needs nothing but its row.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import groupby
from typing import Any, Literal

from pydantic import PositiveInt

from odqs.environments.calls import sgd
from odqs.environments.calls.grader import ANY
from odqs.recipe.keys import Section
from odqs.tasks import Cells, Layout, Row, RowError, read_rows, unpacked

# BFCL and xLAM name types as Python does. A type that is not here may be anything.
_JSON_TYPES = {
    **dict.fromkeys(("str", "string"), "string"),
    **dict.fromkeys(("int", "integer"), "integer"),
    **dict.fromkeys(("float", "number"), "number"),
    **dict.fromkeys(("bool", "boolean"), "boolean"),
    **dict.fromkeys(("list", "tuple", "set", "array"), "array"),
    **dict.fromkeys(("dict", "object"), "object"),
}


class SgdOptions(Section):
    """Which of SGD's dialogues and turns become tasks."""

    sgd_turn: PositiveInt | Literal["every"] = 1
    sgd_unseen: bool = False
    sgd_balanced: bool = False


def joined_rows(rows: Iterable[Row], options: SgdOptions, seed: int) -> Iterator[Row]:
    """The rows, each with what its set keeps in another file. Other rows stay as they are."""

    @cache
    def keyed(file: str, key: str) -> dict[str, Cells]:
        return {row.values.get(key, ""): row.values for row in read_rows(file)}

    def with_answer(row: Row) -> Row:
        if not {"id", "question", "function"} <= row.values.keys() or "ground_truth" in row.values:
            return row
        folder, file = _file_of(row)
        answers = keyed(f"{folder}possible_answer/{file}", "id")
        return Row(row.place, {**row.values, **answers.get(row.values["id"], {})})

    def with_services(dialogues: Iterable[Row]) -> Iterator[Row]:
        for row in dialogues:
            folder = _file_of(row)[0]
            split = folder.removesuffix("/").rpartition("/")[2]
            # Settings are chosen on dev, so the test has seen its services too.
            earlier = ("train", "dev") if split == "test" else ("train",)
            schemas = (f"{folder.removesuffix(f'{split}/')}{name}/schema.json" for name in earlier)
            seen = (keyed(file, "service_name").keys() & row.values["services"] for file in schemas)
            if not (options.sgd_unseen and any(seen)):
                more = {"sgd_services": keyed(f"{folder}schema.json", "service_name")}
                test = {"sgd_test": True} if split == "test" else {}
                yield Row(row.place, {**row.values, **more, "sgd_split": split, **test})

    for is_sgd, group in groupby(rows, lambda row: sgd.is_dialogue(row.values)):
        if not is_sgd:
            yield from map(with_answer, group)
        elif options.sgd_balanced:
            yield from sgd.at_turns(sgd.balanced(with_services(group), seed), options.sgd_turn)
        else:
            yield from sgd.at_turns(with_services(group), options.sgd_turn)


def _file_of(row: Row) -> tuple[str, str]:
    """The row's folder, with its closing slash, and the name of its file."""
    folder, slash, file = row.place.rpartition(", ")[0].rpartition("/")
    return folder + slash, file


def _bfcl(row: Cells) -> Cells | str:
    if len(turns := unpacked(row["question"])) != 1:
        return "with several turns"
    functions = [
        {**function, "parameters": _bfcl_schema(function["parameters"])}
        for function in unpacked(row["function"])
    ]
    reference = [
        {"name": name, "arguments": _bfcl_value(arguments)}
        for call in unpacked(row["ground_truth"])
        for name, arguments in call.items()
    ]
    return {"question": turns[0], "tools": functions, "reference": reference}


def _bfcl_schema(schema: Cells) -> Cells:
    keys = {key: value for key, value in schema.items() if key != "type"}
    if "items" in keys:
        keys["items"] = _bfcl_schema(keys["items"])
    if "properties" in keys:
        keys["properties"] = {name: _bfcl_schema(one) for name, one in keys["properties"].items()}
    return _typed(schema.get("type", "")) | keys


def _bfcl_value(value: Any) -> Any:
    """At any depth, an object lists each key's right values, and "" lets the key be left out."""
    if isinstance(value, list):
        return list(map(_bfcl_value, value))
    if not isinstance(value, Mapping):
        return value
    listed = {
        key: values if isinstance(values, list) else [values] for key, values in value.items()
    }
    return {key: {ANY: _bfcl_values(values)} for key, values in listed.items()}


def _bfcl_values(values: list[Any]) -> list[Any]:
    given = [_bfcl_value(value) for value in values if value != ""]
    if len(given) == len(values):
        return given
    is_text = all(isinstance(value, str | None) for value in given)
    return [*given, None, ""] if is_text else [*given, None]


def _xlam(row: Cells) -> Cells:
    """A parameter is as `{"type": "List[int], optional", "description": ..., "default": ...}`."""
    functions = []
    for tool in unpacked(row["tools"]):
        properties, required = {}, []
        for name, keys in (tool.get("parameters") or {}).items():
            written = str(keys.get("type", "")).lower()
            described = {key: keys[key] for key in ("description", "default") if key in keys}
            properties[name] = _typed(written.partition(",")[0].partition("[")[0]) | described
            if "optional" not in written and "default" not in keys:
                required.append(name)
        parameters = {"type": "object", "properties": properties, "required": required}
        functions.append({**tool, "parameters": parameters})
    return {"question": row["query"], "tools": functions, "reference": row["answers"]}


def _typed(name: str) -> dict[str, Any]:
    return {"type": _JSON_TYPES[name]} if name in _JSON_TYPES else {}


def _layout(
    name: str,
    headers: tuple[str, ...],
    rewrite: Callable[[Cells], Cells | str],
    *,
    is_test: bool = False,
) -> Layout:
    """A row that has a set's headers but not its shape gets an error that names the set."""

    def checked(row: Cells) -> Cells | str:
        try:
            return rewrite(row)
        except sgd.MISSHAPEN as error:
            raise RowError(
                f"it has the columns of {name}, but not its layout ({error!r:.80}). Correct the "
                "row, or rename the columns."
            ) from None

    return Layout(name, headers, checked, facts=False, column="reference", evaluation_only=is_test)


_SGD = ("dialogue_id", "sgd_split", "sgd_turn")
LAYOUTS = (
    _layout("BFCL", ("question", "function", "ground_truth"), _bfcl, is_test=True),
    _layout("xLAM", ("query", "tools", "answers"), _xlam),
    _layout("SGD's test set", (*_SGD, "sgd_test"), sgd.task_cells, is_test=True),
    _layout("SGD", _SGD, sgd.task_cells),
    _layout("a rewritten test set", ("evaluation_only",), lambda row: {}, is_test=True),
)
