"""The card as a stranger finds it on the Hub."""

import re
from dataclasses import replace

import pytest
import yaml
from markdown_it import MarkdownIt

from odqs.recipe.checks import OURS
from odqs_pipelines import publish
from odqs_pipelines.jobs.export.schemas import COLUMNS
from tests.exported import asked, card_of, episode_of, episodes_of, rows_of, run_of, turn_of

GERMAN = "Mein Drucker druckt seit gestern nur noch leere Seiten."
ENGLISH = "My printer has given nothing but blank pages since yesterday."


@pytest.fixture
def published(tmp_path, hub):
    def published(episodes, keys=None, **options):
        run = run_of(tmp_path / "run", episodes, {"splits": {"train": 1}} | (keys or {}))
        publish(run, "me/q", license="mit", **options)
        return hub.root / "me/q"

    return published


def about(said, task_id="t"):
    turn = turn_of(asked("Hm?", 10), asked("Oh?", 0), said=said)
    return episode_of(task_id, turn, question=said)


def example_of(repo):
    blocks = (t for t in MarkdownIt().parse(card_of(repo)[1]) if t.type == "fence")
    return yaml.safe_load(next(blocks).content)


def test_it_leads_with_a_real_row_and_ends_with_the_recipe_folded(published):
    repo = published(episodes_of(2), {"tasks.source": "openai/gsm8k"})
    text = card_of(repo)[1]
    headings = re.findall(r"(?m)^## (.+)", text)
    assert headings[:4] == ["A row of `dpo`", "Use", "Columns", "Source data"]
    assert headings[-2:] == ["Citation", "Recipe"]
    assert re.search(r"(?s)## Recipe\s+<details>.*student:.*</details>\s*$", text)
    assert "https://huggingface.co/datasets/openai/gsm8k) goes to Cobbe et al." in text
    example, texts = example_of(repo), ("task_id", "prompt", "chosen", "rejected")
    assert list(example) == list(rows_of(repo, "dpo")[0])
    assert [example[k] for k in texts] in [[row[k] for k in texts] for row in rows_of(repo, "dpo")]


@pytest.mark.parametrize("only", ["dpo,sft", "kto", "candidates"])
def test_it_has_a_line_for_each_column_that_went_up_and_for_no_other(published, only):
    repo = published(episodes_of(1), only=only)
    table = card_of(repo)[1].partition("## Columns")[2].partition("## Source")[0]
    uploaded = {name for config in only.split(",") for name in rows_of(repo, config)[0]}
    assert set(re.findall(r"(?m)^\| `(\w+)`", table)) == uploaded
    assert "0 preference pairs" not in card_of(repo)[1]


def test_every_column_of_ours_has_a_meaning():
    assert COLUMNS.keys() == OURS | {"tools"}


def test_metadata_has_the_languages_and_licence(published):
    requests = [GERMAN, f"{GERMAN} Warum?", ENGLISH]
    metadata, _ = card_of(published([about(said, said) for said in requests]))
    assert (metadata["language"], metadata["license"]) == (["de", "en"], "mit")


def test_a_hostile_row_stays_text_and_a_long_one_is_cut(published):
    said = "```\n# Title <script>x</script>\n</details>\n````\n" + "word " * 500
    repo = published([about(said)])
    page = MarkdownIt().render(card_of(repo)[1])
    assert (page.count("<h1>"), page.count("</details>"), page.count("<script")) == (1, 1, 0)
    assert example_of(repo)["prompt"][0]["content"] == f"{said[:600]} [...]"


def test_logged_replies_are_not_passed_off_as_the_students(published):
    logged = replace(asked("Have you tried again?", 0), origin="logged")
    text = card_of(published([episode_of("t", turn_of(asked("Which?", 10), logged))]))[1]
    assert "the reply that the source recorded" in text
    assert "| `origin_rejected` | dpo |" in text
