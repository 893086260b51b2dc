"""What the terminal says of a run, beside its report and its datasets."""

import json
import re

import pytest

from odqs.core.records import Answer, Candidate
from odqs.storage.folder import Folder
from odqs.storage.run import Status, write_status
from odqs_pipelines import export, pilot, status
from odqs_pipelines.cli import messages
from odqs_pipelines.inputs import find_recipe, read_inputs
from odqs_pipelines.jobs.run.backlog import Backlog
from odqs_pipelines.jobs.run.recorder import Recorder
from odqs_pipelines.terminal import progress_line
from odqs_workers.stints import Played
from tests.exported import asked, episode_of, episodes_of, ranked, run_of, scored, turn_of
from tests.jobs import recipe_file
from tests.stage import simulated_run


def answering(name):
    return episode_of(name, turn_of(Candidate(Answer("42"), score=scored(25)), asked("Why?", 0)))


@pytest.mark.parametrize(
    ("share", "asking", "shown"),
    [
        (0.5, 0, "0 pairs (and 3 that prefer answering, held back until more prefer a question)"),
        (0.5, 2, "4 pairs (and 1 that prefer answering,"),
        (0.5, 3, "6 pairs"),
        (0, 0, "0 pairs"),
    ],
)
def test_progress_line_counts_the_pairs_that_wait_for_the_cap(tmp_path, share, asking, shown):
    inputs = read_inputs(find_recipe(recipe_file(tmp_path, {"pairs.max_answer_share": share})))
    folder = Folder(tmp_path / "out")
    recorder = Recorder(folder, Backlog(folder, inputs), lambda: None)
    questions = [episode_of(f"q{n}", ranked(20, 0)) for n in range(asking)]
    for episode in [*map(answering, "abc"), *questions]:
        recorder.begin((episode.task_id, 0))
        recorder.add(*Played.of(episode, inputs.recipe.pairs))

    line = progress_line(recorder.status())
    assert shown in line
    assert ("held back" in line) == ("(" in shown)


def test_forecast_is_not_drawn_from_the_episodes_that_end_first(tmp_path):
    inputs, folder = read_inputs(find_recipe(recipe_file(tmp_path, tasks=300))), Folder(tmp_path)
    recorder = Recorder(folder, Backlog(folder, inputs), lambda: None)
    # Every fourth episode gives a pair, and takes longer.
    episodes = [episode_of(f"q{n}", ranked(0 if n % 4 else 20, 0)) for n in range(60)]
    slow = episodes[::4]
    for episode in episodes:
        recorder.begin((episode.task_id, 0))

    def forecast_after(ended):
        for episode in ended:
            recorder.add(*Played.of(episode, inputs.recipe.pairs))
        return recorder.status().forecast

    assert forecast_after(episode for episode in episodes if episode not in slow) is None
    assert forecast_after(slow[:10]).pairs.value == 300 / 4


def test_status_of_a_stopped_run_counts_the_pairs_that_wait(tmp_path):
    run = run_of(tmp_path, [*map(answering, "abc")], {"pairs.max_answer_share": 0.5})
    write_status(Folder(run), Status(state="interrupted", tasks=9, done=4))
    assert "Pairs      0 (and 3 that prefer" in "\n".join(messages.status_lines(status(run)))


def test_summary_counts_the_sft_rows(tmp_path):
    summary = export(run_of(tmp_path, [episode_of("a", ranked(20, 0))], {"splits": {"train": 1}}))
    assert "SFT rows   1 (1 train)" in messages.summary_lines(summary)


def test_each_warning_is_said_once_in_the_verdict_or_beside_it(tmp_path):
    keys = {"dialogue.turns": 1, "reply.samples": 1, "select": None}
    run = simulated_run(tmp_path, keys, tasks=14, leak_rate=0.5)
    write_status(Folder(run), Status(state="interrupted", tasks=20, done=14))
    summary = export(run)
    assert json.loads((run / "summary.json").read_text())["warnings"] == summary.warnings

    page = (run / "report.html").read_text().partition("</header>")[0]
    printers = (messages.summary_lines, messages.quality_lines, messages.audit_lines)
    for said in [page, *("\n".join(lines(summary)) for lines in printers)]:
        for once in ("only one reply", "reply.samples=auto", "The teacher leaks", "reply.system"):
            assert said.count(once) == 1
        assert said.count("The run is incomplete") == 1


def test_pilot_does_not_warn_of_its_own_obstacle(tmp_path, without_ray):
    recipe = recipe_file(
        tmp_path, {"dialogue.turns": 1, "reply.samples": 1}, tasks=25, leak_rate=0.65
    )
    found = pilot(recipe, out=tmp_path / "out")
    assert any("The teacher leaks" in warning for warning in found.warnings)
    assert "\n".join(messages.pilot_lines(found)).count("The teacher leaks") == 1


def test_terminal_and_report_give_a_pair_the_same_turn(tmp_path):
    run = run_of(tmp_path, episodes_of(1))
    said = "\n".join(messages.pair_lines(messages.example_pair(run)))
    page = (run / "report.html").read_text()
    turns = [re.search(r"turn (\d+), baseline", said)[1], re.search(r"from turn (\d+)", page)[1]]
    assert turns == ["1", "1"]
