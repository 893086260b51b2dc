"""The files to upload, derived afresh from episodes/ into a local folder.

The run's own shards are never uploaded: they hold leaked answers, may be older than its episodes,
and may be behind a URL. The run's own folder keeps all its text.
"""

import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import py3langid

from odqs.core.messages import text_of
from odqs.core.records import ANSWER_NOW, Answer, Candidate, Episode, Flag, Turn
from odqs.preparing.mining import LOG_FAMILY
from odqs.recipe import Recipe
from odqs.storage.folder import Folder
from odqs.tasks import split_of
from odqs_pipelines.jobs.export import stream
from odqs_pipelines.jobs.export.card import CARD_FILE, Release, card, shown_recipe
from odqs_pipelines.jobs.export.decisions import read_origins
from odqs_pipelines.jobs.export.rows import SIDES, shown_reply
from odqs_pipelines.jobs.export.selection import Selection
from odqs_pipelines.jobs.export.writer import DatasetWriter
from odqs_pipelines.jobs.publish.privacy import Finding, PrivacyScreen
from odqs_pipelines.results.summary import Summary
from odqs_pipelines.results.tables import NamedRow, Row

_LANGUAGE_REQUESTS = 500
# Shorter texts are often misread, and a rarer language is more likely a misreading than real.
_LEAST_CHARACTERS = 20
_LEAST_SHARE = 0.1
_NO_LANGUAGE = "zxx"
_UNSURE = "No scan can show that such text is safe to make public."
# Cut-off and duplicate questions are dropped before the check for answers, so they may hold one.
_UNSAFE = frozenset({Flag.STATES_ANSWER, Flag.CUT_OFF, Flag.DUPLICATE})
_WARNINGS = {
    "withheld": "{:,} training row(s) are withheld, since they give the right answer away, "
    "either in a leak that was kept or in the student's own reasoning.",
    "answers": "{:,} training row(s) prefer answering, and hold an answer that was graded right. "
    "To leave them out, export with --set pairs.max_answer_share=0.",
    "results": "The prompts of {:,} episode(s) hold results of tools, which may quote your "
    "databases and files.",
    "notes": "The tasks of {:,} episode(s) have notes or facts. Those are not uploaded, "
    "but replies may quote them.",
}


@dataclass(frozen=True)
class Staged:
    """`files` maps names in the repository to local paths.

    `unscannable` names the text that a scan cannot vouch for, which needs a yes to become public.
    """

    files: dict[str, Path]
    summary: Summary
    warnings: list[str]
    findings: list[Finding]
    unscannable: list[str]


def stage(
    folder: Folder,
    recipe: Recipe,
    into: Path,
    datasets: Collection[str],
    repo_id: str,
    license: str | None,
    *,
    redact: bool,
) -> Staged:
    local, answers, privacy = Folder(into), AnswerScreen(), PrivacyScreen(redact=redact)
    requests: deque[str] = deque(maxlen=_LANGUAGE_REQUESTS)

    def screen(episode: Episode, rows: Iterable[NamedRow]) -> Iterator[NamedRow]:
        requests.append(episode.task.get("question", ""))
        wanted = answers(episode, (named for named in rows if named[0] in datasets))
        return privacy.rows(episode, wanted, split_of(episode.family, recipe.splits))

    selection = Selection.of(folder, recipe)
    with DatasetWriter(local, selection.schemas) as writer:
        summary = stream(selection, writer, screen)
        shards = writer.finish()
    origins = read_origins(folder, recipe)
    languages, redacted = _languages(requests), redact and bool(privacy.findings)
    release = Release(repo_id, license, answers.counts["withheld"], languages, redacted)
    text = card(selection, summary, shards, local, release)
    (into / CARD_FILE).write_bytes(privacy.card(text, shown_recipe(recipe, origins)).encode())
    names = [name for splits in shards.values() for split in splits.values() for name in split]

    warnings, reasons = [*summary.warnings, *answers.warnings()], []
    if logged := answers.counts["logs"]:
        reasons.append(f"{logged:,} episode(s) come from logged conversations. {_UNSURE}")
    if not all(origin.tasks.license for origin in origins):
        warnings.append("The card does not state the source data's licence. Set tasks.license.")
        if quoted := answers.counts["results"]:
            reasons.append(
                f"Tools quote your databases or files in {quoted:,} episode(s), and "
                f"tasks.license does not say that those may be shared. {_UNSURE}"
            )
    files = {name: into / name for name in (CARD_FILE, *names)}
    return Staged(files, summary, warnings, privacy.findings, reasons)


def _is_from_logs(episode: Episode) -> bool:
    """Whether its task was mined, or has a logged reply or an assistant's earlier messages."""
    if episode.family.startswith(LOG_FAMILY):
        return True
    if not episode.turns:
        return False
    first = episode.turns[0]
    # The student's own reasoning may end a prompt, and an agent's own steps are in `work`.
    earlier = [message for message in first.prompt[:-1] if message["role"] == "assistant"]
    own_steps = len(first.work.steps) if first.work else 0
    return len(earlier) > own_steps or any(c.origin == "logged" for c in first.candidates)


def _languages(requests: Iterable[str]) -> list[str]:
    """ISO 639 codes, commonest first."""
    texts = (text for text in requests if len(text) >= _LEAST_CHARACTERS)
    counts = Counter(py3langid.classify(text)[0] for text in texts)
    del counts[_NO_LANGUAGE]
    return [code for code, n in counts.most_common() if n >= _LEAST_SHARE * counts.total()]


class AnswerScreen:
    """Keeps right answers out of rows. `counts` has a number for each warning, and for the logs."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def warnings(self) -> list[str]:
        return [text.format(n) for name, text in _WARNINGS.items() if (n := self.counts[name])]

    def __call__(self, episode: Episode, rows: Iterable[NamedRow]) -> Iterator[NamedRow]:
        last_prompt = episode.turns[-1].prompt if episode.turns else ()
        self.counts["notes"] += bool(episode.turns and episode.task.get("notes"))
        self.counts["results"] += any(message["role"] == "tool" for message in last_prompt)
        self.counts["logs"] += _is_from_logs(episode)
        clean = _clean_turns(episode)
        for config, row in rows:
            # A trace's closing, which gives the answer, is numbered after the last turn.
            after_leak = row["turn"] >= clean
            if config == "candidates":
                candidate = episode.turns[row["turn"]].candidates[row["candidate"]]
                yield config, _blanked(row, candidate, after_leak)
            elif after_leak or _states_answer(row, turn := episode.turns[row["turn"]]):
                # A training row with its text blanked would teach nothing.
                self.counts["withheld"] += 1
            else:
                best = turn.candidates[turn.best or 0]
                # A call of the user's own tool holds only what the conversation does.
                is_call = isinstance(best.action, Answer) and bool(best.action.calls)
                if (config != "kto" or row["label"]) and not is_call:
                    self.counts["answers"] += best.answers and best.completion != ANSWER_NOW
                yield config, row


def _clean_turns(episode: Episode) -> int:
    """How many turns were asked before the dialogue itself held the answer.

    Under `dialogue.leaks: keep` a leak can be followed. It is then in every later prompt, and
    later text repeats it unflagged, since the student has already been told.
    """
    for index, turn in enumerate(episode.turns):
        before = {candidate.lead_in for candidate in turn.candidates}
        before |= {step.call.text for step in (turn.work.steps if turn.work else ())}
        if any(_holds_gold(text, episode) for text in before):
            return index
        if turn.followed is not None:
            followed = turn.candidates[turn.followed]
            if Flag.STATES_ANSWER in followed.flags or _leaked(followed):
                return index + 1
    return len(episode.turns)


def _holds_gold(lead_in: str, episode: Episode) -> bool:
    """Whether a lead-in or a call has the gold answer. Any mention counts: it works towards it."""
    gold = (episode.task.get("answer") or episode.task.get("reference") or "").split()
    if not (lead_in and gold):
        return False
    words = r"\s+".join(map(re.escape, gold))
    return bool(re.search(rf"(?<!\w){words}(?!\w)", lead_in, re.IGNORECASE))


def _leaked(candidate: Candidate) -> bool:
    """Whether the reply that is shown, and that the dialogue may follow, is a leak."""
    return (reply := shown_reply(candidate)) is not None and reply.leak is not None


def _blanked(row: Row, candidate: Candidate, after_leak: bool) -> Row:
    if after_leak or not _UNSAFE.isdisjoint(candidate.flags):
        return row | {"question": None, "reply": None}
    return row | {"reply": None} if _leaked(candidate) else row


def _states_answer(row: Row, turn: Turn) -> bool:
    flagged = [c for c in turn.candidates if Flag.STATES_ANSWER in c.flags]
    stating = {text for c in flagged for text in (c.completion, c.lead_in + c.completion)}
    sides = (row[side] for side in SIDES if side in row)
    return any(text_of(message) in stating for side in sides for message in side)
