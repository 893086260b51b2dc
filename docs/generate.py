"""Write the commands and recipe keys into docs/reference.md: `python docs/generate.py`.

Their descriptions are the commands' help texts and the docstrings in odqs/recipe/keys.py.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from odqs.recipe.keys import ROLES, Recipe, Role
from odqs_pipelines.cli.commands import app

PAGE = Path(__file__).with_name("reference.md")
MARKER = "<!-- docs/generate.py writes the rest of this page. -->"
# Options that mean the same in every command that has them, and are described once.
SHARED_OPTIONS = ("--set", "--address", "--where", "--ignore-verdict")


def current_page() -> str:
    """The page as it should be: its own opening, and then what the code describes."""
    opening = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return opening + "\n\n".join([MARKER, *_commands(), *_keys()]) + "\n"


def _commands() -> Iterator[str]:
    commands: dict[str, Any] = typer.main.get_command(app).commands  # type: ignore[attr-defined]
    options = {p.opts[0]: p for command in commands.values() for p in command.params}
    yield "## Commands"
    yield "Several commands share these options."
    yield "\n".join(_option(options[name]) for name in SHARED_OPTIONS)
    for name, command in commands.items():
        required = [_usage(parameter) for parameter in command.params if parameter.required]
        optional = [parameter for parameter in command.params if not parameter.required]
        shared = [f"[{p.opts[0]}]" for p in optional if p.opts[0] in SHARED_OPTIONS]
        yield f"**`{' '.join(['odqs', name, *required, *shared])}`**\\\n{command.help}"
        if own := [_option(p) for p in optional if p.opts[0] not in SHARED_OPTIONS]:
            yield "\n".join(own)


def _usage(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return str(value)
    if parameter.is_flag:
        return "`, `".join([*parameter.opts, *parameter.secondary_opts])
    return f"{parameter.opts[0]} {value}"


def _option(parameter: Any) -> str:
    has_default = parameter.default is not None and not parameter.is_flag
    default = f" (`{parameter.default}`)" if has_default else ""
    return f"- `{_usage(parameter)}`{default}: {parameter.help}"


def _keys() -> Iterator[str]:
    fields = Recipe.model_fields
    sections = {name: model for name in fields if (model := _section_of(fields[name]))}
    yield "## Recipe keys"
    yield "Defaults are in parentheses. A key with none may be left out, unless it is required."
    yield "\n".join(_key(name, fields[name]) for name in fields if name not in sections)
    yield "### Roles"
    yield "\n".join(f"- `{name}`: {fields[name].description}" for name in ROLES)
    yield "Every role takes these keys, as in `teacher.model`."
    yield "\n".join(_section_keys(Role))
    for name in sorted(sections.keys() - ROLES):
        yield f"### `{name}`"
        yield "\n".join(_section_keys(sections[name], f"{name}."))


def _section_keys(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield _key(prefix + name, field)
        if inner := _section_of(field):
            yield from (f"  {line}" for line in _section_keys(inner, f"{prefix}{name}."))


def _section_of(field: FieldInfo) -> type[BaseModel] | None:
    kinds = (field.annotation, *get_args(field.annotation))
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)


def _key(name: str, field: FieldInfo) -> str:
    if field.is_required():
        default = " (required)"
    elif field.default in (None, "", (), {}):
        default = ""
    else:
        default = " (`{}`)".format(json.dumps(field.default).replace('"', ""))
    description = field.description or ""
    values = [f"`{value}`" for value in _values_of(field.annotation)]
    if any(value not in description for value in values):
        description += f" Values: {', '.join(values)}."
    return f"- `{name}`{default}: {description}"


def _values_of(annotation: Any) -> Iterator[str]:
    """The words that a key may be set to, where they are a closed list."""
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        for part in get_args(annotation):
            yield from _values_of(part)


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
