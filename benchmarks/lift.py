"""What the docs show of `odqs experiment lift`, from the folder that it wrote.

python -m benchmarks.lift table runs/lift    The arms, and a bag-of-words classifier beside them
python -m benchmarks.lift plot runs/lift     docs/lift.svg
python -m benchmarks.lift agree RUN          How often the outcome orders a pair as recall does

RUN is a run of `asker` with `score.measure: pass_at_k`.
"""

import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from odqs.core.records import Episode
from odqs.core.statistics import Estimate, share
from odqs.method.facts import recall_worth
from odqs.scoring.pairs import Pairing
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe
from odqs.storage.shards import EPISODES
from odqs_pipelines.jobs.experiment import Results

_ASKS = "Asks when something is missing"
FIGURES = {
    _ASKS: "Missed asks",
    "Needless asks": "Needless asks",
    "Of those, if the tool requires something": "Needless asks, if the tool requires something",
    "Hard tasks: gets the argument": "Hard tasks: the first question gets the argument",
    "Hard tasks: asks for it alone": "Hard tasks: it asks for that argument alone",
    "Right call at the end": "Right calls",
}
_PLOTTED = (_ASKS, "Needless asks", "Hard tasks: gets the argument", "Right call at the end")
_LABELS, _PANEL, _BARS, _ROW, _TOP = 160, 220, 165, 26, 36
_ARMS = {
    "prompted": "Prompted to ask",
    "control": "Shuffled labels",
    "imitation": "Imitation of people",
    "sft": "ODQS: SFT",
    "odqs": "ODQS: SFT and DPO",
}


def _shown(label: str, found: Estimate, whole: float = 1.0) -> Estimate:
    """A figure as it is labelled. `whole` is 0 for a difference."""
    if label != _ASKS:
        return found
    return Estimate(value=whole - found.value, low=whole - found.high, high=whole - found.low)


def _percent(found: Estimate, sign: str = "") -> str:
    value, low, high = (f"{round(100 * x):{sign}}" for x in (found.value, found.low, found.high))
    return f"{value} ({low} to {high})".replace("-", "−")


def table(out: Path) -> Iterator[str]:
    results = _results(out)
    rows = [(arm.name, arm.theirs, 1, "") for arm in results.comparisons]
    rows += [(results.name, results.scores, 1, "")]
    rows += [(f"{results.name} minus {a.name}", a.lead, 0, "+") for a in results.comparisons]
    yield f"| Arm | Tasks, seeds, unread | {' | '.join(FIGURES)} |"
    for name, scores, whole, sign in rows:
        found = (_shown(label, scores.figures[key], whole) for label, key in FIGURES.items())
        cells = " | ".join(_percent(each, sign) for each in found)
        yield f"| {name} | {scores.tasks}, {scores.seeds}, {scores.unread} | {cells} |"
    yield _by_wording(out)


def _by_wording(out: Path) -> str:
    """How well the words of a request alone tell whether to ask, after the first round's tasks."""
    runs = [run for run in out.glob("runs/*") if not read_recipe(Folder(run)).student.adapter]
    evaluation = max(out.glob("evals/*"), key=lambda folder: folder.stat().st_mtime)
    (requests, gaps), (tested, truth) = (_requests(folder) for folder in (runs[0], evaluation))
    words = TfidfVectorizer(ngram_range=(1, 2))
    model = make_pipeline(words, LogisticRegression(C=10, max_iter=1000)).fit(requests, gaps)
    said = list(zip(model.predict(tested), truth, strict=True))
    asks, needless = ([bool(p) for p, gap in said if gap == wanted] for wanted in (True, False))
    cells = " | ".join(_percent(share(sum(each), len(each))) for each in (asks, needless))
    area = roc_auc_score(truth, model.predict_proba(tested)[:, 1])
    return f"| Bag of words, with an AUC of {area:.2f} | {len(tested)} | {cells} |"


def _requests(folder: Path) -> tuple[list[str], list[bool]]:
    tasks = [episode.as_task() for episode in EPISODES.read(Folder(folder))]
    return [task.fields["question"] for task in tasks], [task.needs_asking for task in tasks]


def plot(out: Path) -> Iterator[str]:
    results = _results(out)
    arms = [*((a.name, a.theirs) for a in results.comparisons), (results.name, results.scores)]
    width, height = _LABELS + _PANEL * len(_PLOTTED), _TOP + _ROW * len(arms) + 8
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
    yield 'font-family="sans-serif" font-size="13">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    for row, (arm, scores) in enumerate(arms):
        y, colour = _TOP + _ROW * row, "#0072b2" if arm in ("sft", "odqs") else "#bbb"
        yield f'<text x="12" y="{y + 14}">{escape(_ARMS.get(arm, arm))}</text>'
        for column, label in enumerate(_PLOTTED):
            left, found = _LABELS + _PANEL * column, _shown(label, scores.figures[FIGURES[label]])
            low, high = (round(left + _BARS * end) for end in (found.low, found.high))
            if not row:
                title = f"{label} (lower is better)" if label == "Needless asks" else label
                yield f'<text x="{left}" y="{_TOP - 14}">{title}</text>'
            bar = round(_BARS * found.value)
            yield f'<rect x="{left}" y="{y}" width="{bar}" height="18" fill="{colour}"/>'
            yield f'<path d="M{low} {y + 9}H{high}M{left} {y - 4}v{_ROW}" stroke="#333"/>'
            yield f'<text x="{high + 6}" y="{y + 14}">{found.value:.0%}</text>'
    yield "</svg>"


def _results(out: Path) -> Results:
    return Results.model_validate_json((out / "lift.json").read_bytes())


def agree(run: Path) -> Iterator[str]:
    """Of the comparisons that recall does not tie, how the outcome orders each."""
    pairing, orders = Pairing(read_recipe(Folder(run)).pairs), list[int]()
    for episode in EPISODES.read(Folder(run)):
        for index in range(len(episode.turns)):
            orders += _orders(episode, index, pairing)
    same, reverse = orders.count(1), orders.count(-1)
    yield f"Of {len(orders)}: {same} in the same order, {reverse} reversed, {orders.count(0)} tied."


def _orders(episode: Episode, index: int, pairing: Pairing) -> Iterator[int]:
    """1 where the outcome prefers the same candidate as recall, -1 the other, and 0 neither."""
    facts, dialogue = episode.task_facts or (), episode.dialogue_at(index)
    scored = [
        (recall_worth(facts, dialogue, next(iter(c.exchanges), None)) - c.score.cost, c.score)
        for c in episode.turns[index].candidates
        if c.score
    ]
    margin = pairing.rules.min_margin
    for by_recall, better in scored:
        for other, worse in scored:
            # A useless question and a guess are both worthless, and neither is ever chosen.
            if by_recall > 0 and by_recall - other >= margin:
                lead = pairing.value(better) - pairing.value(worse)
                yield (lead >= margin) - (lead <= -margin)


if __name__ == "__main__":
    command, folder = sys.argv[1:]
    print(*{"table": table, "plot": plot, "agree": agree}[command](Path(folder)), sep="\n")
