"""report.html: one page that loads nothing and has no script.

Its pairs and episodes are taken in the order of a hash of the task, so a run always shows the same
ones, and they flatter nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import jinja2

from odqs.core.records import Ask, Candidate, Turn
from odqs.core.seeds import stable_hash
from odqs.curiosity import CURIOSITY, Labels
from odqs.recipe import Recipe
from odqs.scoring.pairs import Pair, Pairing
from odqs_pipelines.results import metrics, wording
from odqs_pipelines.results.audit import audit_figures
from odqs_pipelines.results.summary import Summary
from odqs_pipelines.results.tables import Tables
from odqs_pipelines.results.wording import counted, meaning, number
from odqs_pipelines.terminal import dollars, duration

MAX_EPISODES = 100
MAX_CHARACTERS = 3_000_000
_EXAMPLES = 3


def templates(**options: Any) -> jinja2.Environment:
    """The package's templates, with the filters that put results into words."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("odqs_pipelines"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        **options,
    )
    filters = (number, counted, meaning, duration, dollars, audit_figures)
    of_wording = (wording.interval, wording.with_interval, wording.public_name, wording.not_said_in)
    pages.filters |= {each.__name__: each for each in (*filters, *of_wording)}
    pages.filters["commas"] = "{:,}".format
    return pages


@cache
def _pages() -> jinja2.Environment:
    pages = templates(autoescape=True)
    pages.filters |= {"clipped": _clipped, "said": _said, "kept_values": metrics.kept_values}
    pages.globals |= {"checks": metrics.CHECKS, "subtypes": CURIOSITY, "cards": _cards}
    pages.globals |= {"max_values": metrics.MAX_VALUES, "min_tasks": wording.MIN_TASKS}
    return pages


def page(tables: Tables, summary: Summary, recipe: Recipe, labels: Labels) -> str:
    """The page of a run whose summary has its quality and its verdict."""
    context = {"recipe": recipe, "labels": labels, "value": Pairing(recipe.pairs).value}
    whole, episode = map(_pages().get_template, ("report.html.jinja", "report.episode.jinja"))
    return whole.render(
        summary=summary,
        recipe=recipe,
        groups={name: metrics.groups(tables, name) for name in recipe.tasks.keep},
        examples=tables.sample(_EXAMPLES, "example"),
        episodes=_episodes(tables, partial(episode.render, context)),
        played=tables.value("select count(*) from episodes where turns > 0"),
    )


def _episodes(tables: Tables, render: Callable[..., str]) -> list[str]:
    """The HTML of as many episodes as fit the page. Those with pairs come first."""
    first = "from episodes where turns > 0 order by md5(concat(task_hash, ' ', play)) limit ?"
    rendered = []
    for episode, compared in tables.episodes(first, MAX_EPISODES):
        pairs = sum(not pair.reasons for pair in compared)
        html = render(episode=episode, compared=compared, pairs=pairs)
        rendered.append((not pairs, stable_hash("sample", episode.task_hash, episode.play), html))
    kept, room = [], MAX_CHARACTERS
    for *_, html in sorted(rendered):
        if len(html) <= room:
            room -= len(html)
            kept.append(html)
    return kept


def _cards(turn: Turn, compared: Sequence[Pair]) -> Iterator[tuple[Candidate, str, str]]:
    """Each candidate with its side in a pair, and the reasons that the pair rules gave.

    The best one comes first, then its rivals from the highest score down, and then the dropped.
    """
    if turn.best is not None:
        pairs = sum(not pair.reasons for pair in compared)
        why = f"This is the turn's best candidate. It is chosen in {counted(pairs, 'pair')}."
        yield turn.candidates[turn.best], "chosen" if pairs else "", why
    for pair in sorted(compared, key=lambda pair: -pair.score_rejected):
        margin = number(pair.score_chosen - pair.score_rejected, "score")
        why = f"The margin is {margin}, and the confidence is {number(pair.confidence, 'share')}."
        if pair.reasons:
            why += f" There is no pair: {'; '.join(map(meaning, pair.reasons))}."
        elif not pair.covers_reply:
            why += " That does not allow for luck in the teacher's one reply."
        yield pair.rejected, "" if pair.reasons else "rejected", why
    for candidate in turn.candidates:
        if not candidate.score or turn.best is None:
            yield candidate, "", "This candidate was dropped before it was ranked."


def _said(candidate: Candidate) -> str:
    is_plain_question = isinstance(candidate.action, Ask) and not candidate.call
    return candidate.question if is_plain_question else candidate.completion


def _clipped(text: str, most: int = 2_000) -> str:
    extra = len(text) - most
    return f"{text[:most]}… [{extra:,} more characters]" if extra > 0 else text
