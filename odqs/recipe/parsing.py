"""Recipes and `--set` values as people type them, and errors that say how to mend them."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from odqs.core.errors import InputError

MAX_BYTES = 1_000_000
Model = TypeVar("Model", bound=BaseModel)

# Keys whose values are prose, in which ": " and " #" are not YAML.
_PROSE = ("system", "instruction", "pairs.where")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # YAML would quietly keep the last of two equal keys.
        seen = set()
        for key, _ in node.value:
            name = str(key.value)
            if name in seen:
                problem = f'"{name}" is there twice. Keep one'
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 010 as 8, 1:30 as 90 and 2025-01-31 as a date. Here they stay as they are typed.
_Loader.yaml_implicit_resolvers = {
    first: [(tag, rule) for tag, rule in rules if not tag.endswith((":int", ":timestamp"))]
    for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:int", re.compile(r"[-+]?(0|[1-9][\d_]*)$"), list("-+0123456789")
)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"None$"), ["N"])


def read_tree(
    path: Path, expected: str = "a recipe, with the keys tasks, student and teacher"
) -> Mapping[str, Any]:
    tree = parse_yaml(read_text(path, max_bytes=MAX_BYTES), path.name)
    if not isinstance(tree, dict):
        raise InputError(f"{path}: expected {expected}.")
    return tree


def parse_yaml(text: str, place: str) -> Any:
    # A recipe that is pasted from a web page is often indented with no-break spaces.
    text = re.sub(r"(?m)^[ \xa0]+|(?<=:)\xa0", lambda gap: " " * len(gap[0]), text)
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        # Not the error's own text, which quotes the line, and the line may hold a key.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        tabs = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise InputError(f"{place}{line}: {error.problem}.{tabs}") from None
    except yaml.YAMLError:
        raise InputError(f"{place}: not plain text. Save it as UTF-8.") from None


def parse_overrides(settings: Iterable[str] | None) -> dict[str, Any]:
    """Turn `key=value` arguments into a mapping of dotted keys."""
    overrides = {}
    for setting in settings or ():
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not (key and equals):
            raise InputError("--set takes key=value, as in --set dialogue.turns=3.")
        prose = key.endswith(_PROSE) and value not in ("null", '""', "''")
        # This is what an unset variable gives. As a null, it would send the key to OpenAI.
        lost_url = key.endswith("base_url") and not value
        overrides[key] = value if prose or lost_url else parse_yaml(value, f"--set {key}")
    return overrides


def overridden(tree: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `tree` with each dotted key set. A section keeps the keys not given."""
    result = dict(tree)
    for key, value in overrides.items():
        head, _, rest = key.partition(".")
        inner = result.get(head)
        if rest:
            value = overridden(inner if isinstance(inner, Mapping) else {}, {rest: value})
        elif isinstance(inner, Mapping) and isinstance(value, Mapping) and key != "splits":
            value = {**inner, **value}
        result[head] = value
    return result


def dotted(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is no section, under its dotted key."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def with_defaults(tree: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `tree` with each dotted key of `defaults` that it does not set."""
    return overridden(tree, {k: v for k, v in defaults.items() if not _sets(tree, k, v)})


def _sets(tree: Mapping[str, Any], key: str, default: object) -> bool:
    """A null leaves a text at its default, and switches anything else off."""
    section, _, name = key.partition(".")
    if section == "select" and tree.get(section, {}) is None:
        return True
    if not isinstance(keys := tree.get(section) or {}, Mapping):
        return True  # It is also wrong, which validation will say.
    return keys.get(name) is not None if isinstance(default, str) else name in keys


def in_order(*overrides: Mapping[str, Any]) -> dict[str, Any]:
    """One set of overrides, in which the later win.

    A plain union leaves a repeated key in its first place, where a section's could undo it.
    """
    joined: dict[str, Any] = {}
    for later in overrides:
        joined = {key: value for key, value in joined.items() if key not in later} | dict(later)
    return joined


def validated(model: type[Model], tree: object, place: str, within: str = "") -> Model:
    """Build `model`, or raise one error that lists every key at fault."""
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        lines = [f"{place}: {within}{_explain(model, e)}." for e in error.errors()]
        raise InputError("\n".join(lines).replace("?.", "?")) from None


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    path = [str(part) for part in error["loc"]]
    key, found = ".".join(path), error["input"]
    prefix = f"{key}: " if key else ""
    match error["type"]:
        case "extra_forbidden":
            return f"{key}: no such key. {_suggestion(model, path)}"
        case "missing":
            return f"{key}: missing. Add it"
        case "value_error":
            return prefix + str(error["ctx"]["error"])
        case "tuple_type" | "list_type":
            return f"{key}: expected a list, as in [a, b] or [a]"
        case "model_type" | "dict_type":
            example = " as in `key: value`, with a space after the colon"
            return f"{prefix}expected keys and values,{example}"
    expected = error["msg"].replace("Input should be", "expected").split(", unable")[0]
    is_scalar = found is None or isinstance(found, str | int | float)
    return f"{key}: {expected} (found {found!r:.40})" if is_scalar else f"{key}: {expected}"


def _suggestion(model: type[BaseModel], path: list[str]) -> str:
    *parents, typed = path
    keys = _keys(model)
    beside = [key[-1] for key in keys if list(key[:-1]) == parents]
    name = typed.lower().replace("-", "_")
    if "." in typed or ":" in typed:
        return "In a file, write each key on its own level, with a space after its colon"
    if close := difflib.get_close_matches(name, beside, n=1, cutoff=0.7):
        return f"Did you mean {'.'.join([*parents, *close])}?"
    if elsewhere := [".".join(key) for key in keys if key[-1] == name]:
        return f"Did you mean {' or '.join(elsewhere)}?"
    return f"The keys here are {', '.join(beside) or 'none'}"


def _keys(model: type[BaseModel]) -> list[tuple[str, ...]]:
    keys: list[tuple[str, ...]] = []
    for name, field in model.model_fields.items():
        keys.append((name,))
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                keys += [(name, *inner) for inner in _keys(kind)]
    return keys


def read_text(path: Path, *, max_bytes: float = float("inf"), advice: str = "") -> str:
    """The file's text, or an `InputError`. `advice` is for a file that cannot be opened."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: over {max_bytes:,} bytes, which is too large.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {advice}".strip()) from None
