import html
import re
from collections import Counter
from dataclasses import replace

import pytest

from odqs.core.records import Usage
from odqs.core.statistics import Estimate, share
from odqs.curiosity import Labels
from odqs.recipe import PairRules
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES
from odqs_pipelines import export
from odqs_pipelines.results import report
from odqs_pipelines.results.audit import Audit
from odqs_pipelines.results.report import page
from odqs_pipelines.results.rules import Evidence, findings, verdict
from tests.pipelines.reporting.test_quality import (
    candidate,
    episode,
    run_of,
    sound,
    tabulated,
    turn,
    wordy,
)
from tests.stage import recipe_with, simulated_run, stored_run


def page_of(episodes, overrides=None, **counts):
    with tabulated(episodes, overrides) as (tables, summary, recipe):
        summary = summary.model_copy(update=counts)
        evidence = Evidence(summary, recipe)
        summary.verdict, summary.warnings = verdict(evidence), list(map(str, findings(evidence)))
        return page(tables, summary, recipe, Labels())


def prose(page):
    bare = re.sub(r"<(script|style).*?</\1>|<[^>]*>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(bare).split())


def sampled(page):
    """The HTML of each episode that the page shows."""
    return re.findall(r'<details class="episode">.*?</details>', page, flags=re.DOTALL)


def audit_of(pairs, held, replays):
    gain = Estimate(value=0.3, low=0.2, high=0.4)
    return Audit(
        pair_rules=PairRules(),
        of_pairs=pairs,
        pairs=replays,
        unscored=0,
        held=held,
        tied=0,
        flipped=replays - held,
        holds=share(held, replays),
        **dict.fromkeys(("stored_margin", "replayed_margin", "gain", "teacher_gain"), gain),
    )


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    run = simulated_run(tmp_path_factory.mktemp("run"), {"score.method": "fixed"}, leak_rate=0.4)
    return list(EPISODES.read(Folder(run)))


@pytest.mark.parametrize("rule", ["best_vs_rest", "best_vs_worst"])
def test_funnel_accounts_for_everything(played, rule):
    with tabulated(played, {"pairs.rule": rule, "pairs.k": 1}) as (_, summary, _):
        stages = summary.model_copy(update={"tasks": 32, "failed": 2}).funnel()
    for _, total, _, kept, reasons in stages:
        assert 0 < kept < total == kept + reasons.total()


def test_run_with_no_episode_still_has_a_page():
    text = prose(page_of([]))
    assert "0 preference pairs" in text
    assert "all 0 episodes" in text


def test_adaptive_run_has_no_curve():
    assert "<polyline" not in page_of([episode("t", *sound(0), method="adaptive")])
    assert "<polyline" in page_of([episode("t", *sound(0))])


def test_warning_is_on_the_page_once():
    text = prose(page_of(run_of(wordy), complete=False))
    for words in ("have a length bias", "Ask for one length", "The run is incomplete"):
        assert text.count(words) == 1


def test_the_score_is_explained_where_it_first_stands():
    text = prose(page_of(run_of(sound, 2), {"pairs.k": 5}))
    assert "in at least one of 5 attempts" in text.partition("Tasks played")[0]


def test_cost_a_pair_is_shown_where_the_recipe_has_prices():
    spent = [
        replace(e, usage={"reply": Usage(1, 900, 0, 100, usd=0.003)}) for e in run_of(sound, 2)
    ]
    priced = prose(page_of(spent, {"teacher.prices": {"input": 1, "output": 2}}, usd=0.006))
    assert "Cost per pair$0.0015" in priced
    assert "$" not in prose(page_of(spent))


@pytest.mark.parametrize(("replays", "said"), [(100, "better"), (10, "not clearly better")])
def test_audit_is_set_against_noise_and_its_control(replays, said):
    audit = audit_of(4, 7 * replays // 10, replays)
    text = prose(page_of(run_of(sound, 2), audit=audit))
    assert re.search(rf"still won in 70% \(.{{10}}\). That is {said} than the 50%", text)
    assert "owed to the reply+0.30 (95% interval +0.20 to +0.40)" in text


def test_missing_or_stale_audit_says_what_to_run(tmp_path):
    run = stored_run(tmp_path, recipe_with(), run_of(sound, 2))
    assert "odqs audit DIR" in prose((run / "report.html").read_text())
    (run / "audit.json").write_text(audit_of(4, 95, 100).model_dump_json())
    for rules, is_stale in [({}, False), ({"pairs.k": 1}, True)]:
        export(run, overrides=rules)
        text = prose((run / "report.html").read_text())
        assert ("The audit is stale" in text, "won in 95%" not in text) == (is_stale, is_stale)


def test_page_names_no_location_notes_or_answer():
    overrides = {
        "tasks.source": "/home/private/tasks.jsonl",
        "student.model": "/models/private/<b>tuned",
        "teacher.base_url": "http://private.example/v1",
        "teacher.api_key_env": "PRIVATE_KEY",
    }
    one = episode("t", *sound(0), notes="private notes", answer="private answer")
    page = page_of([one], overrides, failed=1, why_failed=Counter(["http://private.example: 500"]))
    assert "private" not in page.lower()
    assert "://" not in page
    assert "Student <b>tuned" in prose(page)


def test_large_run_shows_a_stated_sample_whatever_its_order():
    episodes = run_of(sound, 120)
    page = page_of(episodes)
    assert "a sample of 100 of the 120 episodes" in prose(page)
    assert len(sampled(page)) == 100
    assert sampled(page) == sampled(page_of(episodes[::-1]))


def test_long_texts_are_clipped_and_the_sample_keeps_to_its_size(monkeypatch):
    monkeypatch.setattr(report, "MAX_CHARACTERS", 30_000)
    episodes = run_of(lambda n: [turn(0, candidate("Why?", 0.5, reply="x" * 60 * n))])
    giant = episode("giant", *[turn(0, candidate("y" * 2_000, 0.5))] * 15)
    shown = sampled(page_of([giant, *episodes]))
    assert 25_000 < len("".join(shown)) <= 30_000
    assert "more characters]" in str(shown)
    assert shown == sampled(page_of(episodes[::-1]))
