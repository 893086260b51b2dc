"""The public surface, as data. `python -m tests.releases.surface` prints it, to pin a release."""

import dataclasses
import enum
import inspect
import json
from typing import get_args

import typer
from pydantic import BaseModel

import odqs
import odqs_pipelines
from odqs.environments import find_environment
from odqs.recipe import Recipe
from odqs_pipelines.cli.commands import app
from odqs_pipelines.jobs.export.rows import SCHEMAS

KINDS = "math code text premise guess_number puzzle detective blockers pir"
# The members that the manual lists. The class has others, which may change.
ENVIRONMENT = """__init__ defaults Options roles check rows read forms defect ask_prompt
    reply_prompt attempt_prompt briefing reply leaks question_flag is_over verdict grade lead
    short_answer measures measure review tools submitted"""


def surface():
    names, signatures = set(), {}
    for name, member in _python():
        names.add(name)
        if _has_signature(member):
            signatures[name] = " ".join(_parameters(member))
            names.update([f"{name} is async"] * inspect.iscoroutinefunction(member))
    for name, command in typer.main.get_command(app).commands.items():
        signatures[f"$ odqs {name}"] = " ".join(map(_flag, command.params))
    names.update(f"key {key}" for key in _keys(Recipe))
    for kind in KINDS.split():
        names.update(f"key {k} of {kind}" for k in _keys(find_environment(kind).Options))
    names.update(f"column {d}.{c.name}: {c.type}" for d, s in SCHEMAS.items() for c in s)
    return {"names": sorted(names), "signatures": signatures}


def _python():
    for package in (odqs, odqs_pipelines):
        for name in package.__all__:
            yield (path := f"{package.__name__}.{name}"), (found := getattr(package, name))
            if inspect.isclass(found):
                yield from ((f"{path}.{m}", getattr(found, m, None)) for m in _members(found))


def _members(kind):
    if kind is odqs.Environment:
        return [name for name in ENVIRONMENT.split() if hasattr(kind, name)]
    ours = [base for base in kind.__mro__ if base.__module__.startswith("odqs")]
    names = {name for base in ours for name in vars(base)} | {*getattr(kind, "model_fields", ())}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return sorted(name for name in names if not name.startswith(("_", "model_")))


def _has_signature(member):
    plain = inspect.isclass(member) and not issubclass(member, (Exception, enum.Enum))
    return inspect.isfunction(member) or plain


def _parameters(function):
    """As Python writes them, with a star before a keyword-only one."""
    return [
        {p.KEYWORD_ONLY: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        + p.name
        + "=" * (p.default is not p.empty or p.kind is p.VAR_KEYWORD)
        for p in inspect.signature(function).parameters.values()
    ]


def _flag(parameter):
    name = parameter.opts[0]
    return "*" * name.startswith("-") + name + "=" * (not parameter.required)


def _keys(model):
    for name, field in model.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            if inspect.isclass(kind) and issubclass(kind, BaseModel):
                yield from (f"{name}.{key}" for key in _keys(kind))


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
