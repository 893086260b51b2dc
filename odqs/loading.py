"""Load a recipe, and fill in its defaults.

The kind's defaults, the file and `--set` are merged as plain data, and validated once. What is
still unset then gets the default that follows from the other keys and from the tasks.
"""

import sys
from collections.abc import Iterator, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.environments import find_environment
from odqs.method.acting import wording_with_tools
from odqs.method.environment import Environment
from odqs.recipe.access import listed_prices
from odqs.recipe.checks import check_consistent
from odqs.recipe.keys import AUTO, LIKELIHOOD, RECALL, DialogueRules, Recipe, Role, Section, Tasks
from odqs.recipe.parsing import overridden, read_tree, validated, with_defaults
from odqs.storage.adapters import fingerprint
from odqs.tasks import TaskReader, is_hub_id

# The model of a role that a job must name and will not use.
NOBODY = "none"

# An agent's message may hold a whole file or query.
_TOOLS = {"dialogue.may_answer": True, "ask.max_tokens": 1024}
# A likelihood is no chance of success, so it cannot tell a solved task, and it moves by little.
_LIKELIHOOD = {
    "select.student_score_below": None,
    "dialogue.stop_when_solved": False,
    "pairs.min_margin": 0.01,
}
# Holding back is learnt on tasks and turns that are already solved, so those must be played. The
# cost is weighed against one attempt, since Pass@5 would hide a gain of that size.
_MAY_ANSWER = {
    "dialogue.question_cost": 0.2,
    "dialogue.stop_when_solved": False,
    "select.student_score_below": None,
    "score.k": 1,
    "pairs.max_answer_share": 0.3,
}


class _Kind(Section, extra="ignore"):
    """The part of a recipe that names the kind, whose defaults the other sections need."""

    tasks: Tasks


def load_recipe(
    source: Path | Mapping[str, Any],
    overrides: Mapping[str, Any],
    defaults: Mapping[str, Any] = {},
) -> Recipe:
    """Read a recipe, and set the dotted keys of `overrides`. `defaults` replace the kind's."""
    if isinstance(source, Path):
        place, folder, tree = source.name, source.parent.resolve(), read_tree(source)
    else:
        place, folder, tree = "recipe", Path.cwd(), source
    place = f"{place} with --set" if overrides else place
    tree = overridden(tree, overrides)

    # A recipe may name a class or a function that lives beside it.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    kind = find_environment(validated(_Kind, tree, place).tasks)
    recipe = validated(Recipe, with_defaults(tree, {**kind.defaults, **defaults}), place)
    for key, reason in kind.refuses.items():
        if (value := attrgetter(key)(recipe)) is not None and value is not False:
            raise InputError(f"{key}: {reason}. Remove the key.")

    if not (tasks := recipe.tasks.source):
        raise InputError(f"{place}: tasks.source: missing. Name a file, a URL or a Hub dataset.")
    if tasks != kind.defaults.get("tasks.source"):
        # A path on the command line is relative to where it is typed.
        near = (Path.cwd(), folder) if "tasks.source" in overrides else (folder,)
        recipe = _set(recipe, {"tasks.source": _located(tasks, near)})

    environment = kind(recipe)
    environment.user_functions()
    recipe = _set(recipe, {"tasks.options": environment.options.model_dump(mode="json")})
    recipe = _with_listed_prices(recipe, place)
    recipe = _with_matcher(recipe, environment, place)
    recipe = _with_implied_defaults(recipe, environment)
    check_consistent(recipe, place)
    _check_kind_allows(recipe, environment, place)

    roles = _playing_roles(recipe, environment, place)
    for warning in _unused(recipe, environment, roles):
        log.warning("%s: %s", place, warning)
    resolved: dict[str, Role | None] = dict.fromkeys(recipe.roles)
    for name, role in roles.items():
        near = (folder, Path.cwd())
        is_typed = f"{name}.adapter" in overrides
        resolved[name] = resolved_role(role, near, near[::-1] if is_typed else near)
    return recipe.model_copy(update=resolved)


def _set(recipe: Recipe, values: Mapping[str, Any]) -> Recipe:
    """A copy with these dotted keys set. The values are our own, so they are not validated."""
    for key, value in values.items():
        section, name = key.split(".")
        changed = getattr(recipe, section).model_copy(update={name: value})
        recipe = recipe.model_copy(update={section: changed})
    return recipe


def _is_set(recipe: Recipe, key: str) -> bool:
    section, name = key.split(".")
    return name in getattr(recipe, section).model_fields_set


def _default(recipe: Recipe, values: Mapping[str, Any]) -> Recipe:
    """As `_set`, for those of the keys that nothing has set yet."""
    return _set(recipe, {key: value for key, value in values.items() if not _is_set(recipe, key)})


def _with_listed_prices(recipe: Recipe, place: str) -> Recipe:
    for name, role in recipe.roles.items():
        if role.base_url == "":
            raise InputError(f"{place}: {name}.base_url: empty. Give a URL, or null.")
        recipe = _set(recipe, {f"{name}.prices": role.prices or listed_prices(role)})
    return recipe


def _with_matcher(recipe: Recipe, environment: Environment, place: str) -> Recipe:
    """Replies come from facts if the tasks list some, or if the kind's user tells them."""
    tells_facts = environment.user == "facts"
    if not (tells_facts or "teacher" in environment.roles()):
        if _is_set(recipe, "reply.matcher") and recipe.reply.matches:
            raise InputError(f"{place}: reply.matcher: rules reply in these tasks. Remove the key.")
        return _set(recipe, {"reply.matcher": "none"})
    is_assessed = recipe.dialogue.assess_after is not None
    matters = is_assessed or not tells_facts  # A look at the rows can take seconds.
    listed = matters and ("facts" in recipe.tasks.columns or TaskReader(environment).lists_facts())
    if listed and is_assessed and not _is_set(recipe, "reply.matcher"):
        log.warning("%s: with dialogue.assess_after, facts are only a teacher's notes.", place)
    if is_assessed or not (listed or tells_facts):
        recipe = _default(recipe, {"reply.matcher": "none"})
    if recipe.reply.matches and not environment.ask_stop:
        # The student learns when to ask only if it may also hold back, and is not told to ask.
        recipe = _default(recipe, {"dialogue.may_answer": True, "pairs.instruction": ""})
    return recipe


def _with_implied_defaults(recipe: Recipe, environment: Environment) -> Recipe:
    """The defaults that follow from other keys. Of two for one key, the earlier holds."""
    if recipe.dialogue.tools:
        recipe = _default(recipe, _TOOLS)
    if recipe.score.measure == LIKELIHOOD:
        recipe = _default(recipe, _LIKELIHOOD)
        if recipe.dialogue.may_answer:
            recipe = _default(recipe, {"dialogue.question_cost": 0.02})
    if recipe.dialogue.may_answer:
        recipe = _default(recipe, _MAY_ANSWER)
    # What a fact is worth to an agent depends on its steps, so it cannot be known beforehand.
    if recipe.reply.matches and not (recipe.score.is_the_kinds_own or recipe.dialogue.tools):
        recipe = _default(recipe, {"select.score_with_facts_above": 0.0})

    # A teacher who writes freely may be lucky once, so each question gets several replies.
    writes_freely = _writes_replies(recipe, environment) and not recipe.reply.matches
    is_greedy = _is_set(recipe, "reply.temperature") and recipe.reply.temperature == 0
    if writes_freely and not (is_greedy or recipe.score.is_the_kinds_own):
        recipe = _default(recipe, {"reply.samples": AUTO})
    if recipe.reply.samples != 1:
        recipe = _default(recipe, {"reply.temperature": 0.8})

    # An exact score takes many short requests, which suits a server that is not paid by the token.
    role = recipe.roles[recipe.attempter]
    if role.base_url and (not role.prices or role.prices.is_free):
        recipe = _default(recipe, {"score.server_logprobs": True})

    prompts = environment.prompts
    ask = prompts.ask_or_answer if recipe.dialogue.may_answer else prompts.ask
    wording = {
        "ask.instruction": f"{ask} {prompts.scaffold}" if recipe.ask.scaffold else ask,
        "reply.system": prompts.teacher,
        "attempt.instruction": getattr(prompts, recipe.attempt.style),
    }
    if recipe.dialogue.tools:
        wording |= wording_with_tools(environment)
    return _set(recipe, {k: text for k, text in wording.items() if attrgetter(k)(recipe) is None})


def _writes_replies(recipe: Recipe, environment: Environment) -> bool:
    """Whether a model may write a reply in its own words."""
    tells_facts = environment.user == "facts" and recipe.reply.matches
    return "teacher" in environment.roles() and not tells_facts


def _check_kind_allows(recipe: Recipe, environment: Environment, place: str) -> None:
    measures = [*environment.measures]
    if recipe.reply.matches and RECALL not in measures:
        measures.append(RECALL)
    if recipe.score.measure not in measures:
        known = " or ".join(measures)
        raise InputError(f"{place}: score.measure: these tasks are scored by {known}.")
    if recipe.dialogue.tools and (environment.ask_stop or not recipe.reply.matches):
        raise InputError(
            f"{place}: dialogue.tools: an agent's replies come from facts, and here they do not. "
            "Give the tasks a facts column, or use the kind text, sql or blockers."
        )
    if recipe.solver and environment.ask_stop:
        raise InputError(f"{place}: solver: here the student asks in mid-attempt. Remove it.")


def _playing_roles(recipe: Recipe, environment: Environment, place: str) -> dict[str, Role]:
    """The roles that will play. The teacher's model judges, unless the recipe names a judge."""
    needed = environment.roles()
    if isinstance(needed, str) or not {*needed} <= {"teacher", "judge"}:
        raise InputError(f'tasks.kind: `roles` gives {needed!r}. Return a tuple, as ("judge",).')
    given = dict(recipe.roles)
    if "judge" in needed and recipe.teacher:
        given.setdefault("judge", recipe.teacher)
    # Where something else matches, a teacher is of use only to write replies or to solve tasks.
    is_replaced = recipe.reply.function or recipe.reply.matcher == "embedding" or recipe.judge
    writes = recipe.teacher and _writes_replies(recipe, environment)
    if recipe.reply.matches and is_replaced and not (writes or recipe.select.teacher_solves):
        needed = [name for name in needed if name != "teacher"]
    for name in sorted(set(needed) - given.keys()):
        raise InputError(f"{place}: {name}: missing. Add it, with at least its model.")
    for key, is_set in [
        ("select.teacher_solves", recipe.select.teacher_solves),
        ("dialogue.assess_after", recipe.dialogue.assess_after is not None),
    ]:
        if is_set and "teacher" not in needed:
            raise InputError(f"{place}: {key}: these tasks have no teacher model. Remove the key.")
    playing = ["student", "peer", "solver", *needed]
    if environment.user != "rules":
        playing.append("judge")
    return {name: role for name, role in given.items() if name in playing}


def _unused(recipe: Recipe, environment: Environment, roles: Mapping[str, Role]) -> Iterator[str]:
    """A warning for each thing that the user has changed, and that will have no effect."""
    reply = recipe.reply
    for name, role in recipe.roles.items():
        if name not in roles and role not in roles.values() and role.model != NOBODY:
            yield f"{name}: these tasks have no use for one, so a run does not use its keys."
    changed = {
        "reply.system": reply.system != environment.prompts.teacher,
        "reply.instruction": reply.instruction != environment.defaults.get("reply.instruction"),
        "reply.samples": reply.samples != 1,
    }
    unused = ", ".join(key for key in changed if changed[key])
    if unused and (reply.matches or not _writes_replies(recipe, environment)):
        yield f"{unused}: not used where facts or rules reply, and no model writes. Remove it."
    if recipe.select.score_with_facts_above is not None and not reply.matches:
        yield "select.score_with_facts_above: not used, since no reply is a fact. Remove it."
    is_agent = recipe.dialogue.tools or "grpo" in recipe.train.stages
    if recipe.dialogue.steps != DialogueRules().steps and not is_agent:
        yield "dialogue.steps: not used without dialogue.tools. Remove it."
    if not roles.keys() & {"judge", "teacher"} and recipe.judging.temperature:
        yield "judging.temperature: not used, since no judge plays. Remove it, or name a judge."


def resolved_role(role: Role, models: tuple[Path, ...], adapters: tuple[Path, ...]) -> Role:
    """The role with its paths found in those folders, and a server's engine named."""
    keys: dict[str, Any] = {"adapter_hash": None}
    keys["engine"] = "openai" if role.engine == "auto" and role.base_url else role.engine
    if keys["engine"] != "openai" and role.model.startswith((".", "~")):
        keys["model"] = _located(role.model, models)
    if role.cache and "://" not in role.cache:
        keys["cache"] = str(Path(role.cache).expanduser().resolve())
    if role.adapter:
        keys["adapter"] = _located(role.adapter, adapters)
        keys["adapter_hash"] = fingerprint(keys["adapter"])
    return role.model_copy(update=keys)


def _located(source: str, folders: tuple[Path, ...]) -> str:
    """A path in the first folder that has it. URLs and Hub ids stay as they are."""
    if "://" in source:
        return source
    paths = [folder / Path(source).expanduser() for folder in folders]
    found = next((path for path in paths if path.exists()), None)
    return source if found is None and is_hub_id(source) else str((found or paths[0]).resolve())
