"""`odqs eval`: its statistics on made-up episodes, and the whole job."""

import json
import random
from dataclasses import replace
from statistics import fmean
from xml.etree import ElementTree

import pytest
from scipy.stats import binom, binomtest, ttest_rel

from benchmarks.simulated import World
from odqs import InputError
from odqs.core.records import Ask, Candidate, Episode, Exchange, Figure, Flag, Reply, Turn
from odqs.core.scores import Score
from odqs.recipe.keys import DialogueRules
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES
from odqs.tasks import Fact
from odqs_pipelines import evaluate, generate
from odqs_pipelines.cli.messages import evaluation_lines
from odqs_pipelines.inputs import find_recipe, read_inputs
from odqs_pipelines.jobs.evaluate import recipe_to_evaluate
from odqs_pipelines.jobs.evaluate.result import Evaluation, scores, tallied, tasks_of
from tests.exported import command
from tests.jobs import recipe_file


def episode(task, path, *, leak_at=None, figures=None, play=0):
    at = [Score(value, value) for value in path]

    def turn(index):
        leaks = index == leak_at
        replies = (Reply("So.", leak="the answer" if leaks else None),)
        asked = Candidate(
            Ask("Why?"), flags=(Flag.LEAK,) * leaks, replies=replies, score=at[index + 1]
        )
        return Turn((), at[index], (asked,), 0, 0)

    turns = tuple(map(turn, range(len(path) - 1)))
    return Episode(task, task, {}, play, "done", "", "exact", at[0], turns, at[-1], figures or {})


def scores_of(episodes, turns, less=None, leaks="drop"):
    rules = DialogueRules(turns=turns, leaks=leaks)
    ours = [tallied(episodes, rules)]
    return scores(ours, tasks_of(ours), [tallied(less, rules)] if less else [])


def with_figures(*parts):
    return [episode(str(n), [0, 0], figures={"It": Figure(*p)}) for n, p in enumerate(parts)]


def hits_in(tasks, hits):
    return with_figures(*[(int(task < hits), 1) for task in range(tasks)])


def test_episode_that_ends_early_keeps_its_score():
    found = scores_of([episode("a", [0, 1]), episode("b", [0, 0.2, 0.4])], turns=2)
    assert [at.value for at in found.by_turn] == pytest.approx([0, 0.6, 0.7])
    assert [found.turns_to(level) for level in (0.5, 0.65, 0.9)] == [1, 2, None]
    assert found.with_leaks is None


def test_unread_episodes_are_counted_and_in_no_figure():
    read = [episode("a", [0, 1]), episode("b", [0, 0.5])]
    unread = [
        replace(episode("a", [0, 0], play=1), reason="unread"),
        replace(episode("c", [0, 0]), reason="unread"),
        Episode("d", "d", {}, 0, "skipped", "unread"),
    ]
    found = scores_of([*read, *unread], 1)
    assert found == scores_of(read, 1).model_copy(update={"unread": 3})

    keys = {"name": "ours", "measure": "Pass@1", "complete": True, "level": 0.5}
    lines = evaluation_lines(Evaluation(**keys, scores=found, turns_to_level=1, comparisons=[]))
    assert "| Unread episodes, left out | 3 |" in [" ".join(line.split()) for line in lines]


def test_unread_episode_counts_in_the_figures_that_it_has():
    calls = episode("a", [1], figures={"Needless asks": Figure(0), "Right calls": Figure(1)})
    asks = replace(episode("b", [0], figures={"Needless asks": Figure(1)}), reason="unread")
    found = scores_of([calls, asks, replace(episode("c", [0]), reason="unread")], turns=1)
    assert (found.figures["Needless asks"].value, found.figures["Right calls"].value) == (0.5, 1)
    assert (found.tasks, found.unread) == (1, 2)


@pytest.mark.parametrize(("needed", "label"), [(True, "Incomplete"), (False, "Complete")])
def test_task_whose_facts_are_not_needed_is_complete(needed, label):
    played = replace(episode("a", [1]), facts=1, task_facts=(Fact("By card.", needed=needed),))
    labels = {name.partition(" tasks:")[0] for name in scores_of([played], turns=1).figures}
    assert labels & {"Complete", "Incomplete"} == {label}


@pytest.mark.parametrize(
    ("name", "keys", "turns"),
    [("quickstart", {}, 6), ("asker", {}, 6), ("quickstart", {"dialogue": {"turns": 2}}, 2)],
)
def test_student_has_the_turns_to_reach_its_call(tmp_path, name, keys, turns):
    assert recipe_to_evaluate(name, keys, tmp_path).dialogue.turns == turns


def test_gain_from_a_followed_leak_is_shown_apart():
    found = scores_of([episode("a", [0, 0.2, 1], leak_at=1), episode("b", [0, 0.2, 0.4])], turns=2)
    assert found.by_turn[-1].value == pytest.approx(0.3)
    assert found.with_leaks[-1].value == pytest.approx(0.7)
    assert found.figures["Leaked replies"].value == pytest.approx(0.25)


def test_lead_is_the_paired_t_interval_and_more_plays_add_no_tasks():
    dice = random.Random(0)
    theirs = [dice.uniform(0, 0.8) for _ in range(30)]
    ours = [value + dice.uniform(0, 0.1) for value in theirs]
    mine, other = (
        [episode(str(n), [0, v], play=play) for n, v in enumerate(values) for play in range(3)]
        for values in (ours, theirs)
    )
    lead = scores_of(mine, 1, less=other).by_turn[1]
    assert (lead.low, lead.high) == pytest.approx(ttest_rel(ours, theirs).confidence_interval())
    assert lead.low > 0
    assert scores_of(mine, 1).by_turn[1].low < fmean(theirs)  # unpaired, the lead would not show


def test_figures_pool_their_counts_and_their_intervals_cover_the_truth():
    dice, covered = random.Random(1), 0
    for _ in range(400):
        counts = [dice.randint(1, 8) for _ in range(40)]
        hits = [sum(dice.random() < 0.3 for _ in range(count)) for count in counts]
        episodes = [
            episode(str(n), [0, 0], figures={"Precision": Figure(*parts)})
            for n, parts in enumerate(zip(hits, counts, strict=True))
        ]
        found = scores_of(episodes, 1).figures["Precision"]
        assert found.value == pytest.approx(sum(hits) / sum(counts))
        covered += found.low <= 0.3 <= found.high
    assert 0.93 <= covered / 400 <= 0.99


def test_unguarded_assessment_is_shown_apart():
    played = episode("a", [0, 1])
    played = replace(played, turns=(replace(played.turns[0], assessment=Exchange("4?", "Yes.")),))
    assert scores_of([played], 1).by_turn[1].value == 1
    kept = scores_of([played], 1, leaks="keep")
    assert (kept.by_turn[1].value, kept.with_leaks[1].value) == (0, 1)


def test_tasks_with_nothing_to_count_narrow_no_interval():
    two, with_empty = with_figures((1, 1), (1, 1)), with_figures((1, 1), (1, 1), *[(0, 0)] * 50)
    found = scores_of(with_empty, 1).figures["It"]
    assert found == scores_of(two, 1).figures["It"]
    assert found.low == pytest.approx(0.025**0.5)


def test_amount_that_happens_to_be_one_is_not_taken_for_a_share():
    found = scores_of(with_figures((0, 1, True), (1, 1, True), (1, 1, True)), 1).figures["It"]
    assert found.high > 1


def test_three_wins_out_of_three_are_no_proof():
    lead = scores_of(with_figures(*[(1, 1)] * 3), 1, less=with_figures(*[(0, 1)] * 3)).figures["It"]
    assert lead.low < 0 < lead.value == 1


@pytest.mark.parametrize("tasks", [10, 24, 50])
def test_interval_of_rare_hits_covers_the_truth(tasks):
    found = [scores_of(hits_in(tasks, hits), 1).figures["It"] for hits in range(tasks + 1)]
    assert all(each.low <= each.value <= each.high for each in found)
    assert [each.high for each in found] == sorted(each.high for each in found)
    for truth in (percent / 100 for percent in range(1, 50, 2)):
        covering = [hits for hits, each in enumerate(found) if each.low <= truth <= each.high]
        assert binom.pmf(covering, tasks, truth).sum() > 0.93


@pytest.mark.parametrize("wins", range(1, 9))
def test_lead_with_no_loss_is_clear_when_the_sign_test_says_so(wins):
    lead = scores_of(hits_in(24, wins), 1, less=hits_in(24, 0)).figures["It"]
    assert (lead.low > 0) == (binomtest(wins, wins).pvalue < 0.05)


def test_interval_holds_its_value_outside_zero_to_one():
    few, many = with_figures((0, 1), (1, 1), (1, 1)), with_figures((4, 1), (5, 1), (6, 1))
    for found in (scores_of(few, 1, less=many), scores_of(with_figures((-2, 1), (-3, 1)), 1)):
        assert found.figures["It"].low < found.figures["It"].value < -2


def fake_adapter(folder, tasks):
    folder.mkdir()
    (folder / "adapter_config.json").write_text("{}")
    (folder / "adapter_model.safetensors").write_text("weights")
    (folder / "training.json").write_text(json.dumps({"tasks": tasks}))
    return str(folder)


def test_tasks_that_the_adapter_saw_are_refused(tmp_path):
    recipe = recipe_file(tmp_path)
    first = next(iter(read_inputs(find_recipe(recipe)).tasks))
    keys = {"student.adapter": fake_adapter(tmp_path / "adapter", [first.family])}
    with pytest.raises(InputError, match=r'trained on 1 of these 12 .*"t0".*--allow-trained'):
        evaluate(recipe, out=tmp_path / "eval", overrides=keys, split="all")
    assert not (tmp_path / "eval").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "dev"}, 'no "dev". Use train, test or all'),
        ({"compare": ["nowhere"], "split": "all"}, "is no evaluation"),
        ({"level": 50}, "--level is 50"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(recipe_file(tmp_path), out=tmp_path / "eval", **options)


def test_selected_test_tasks_are_played_unaided_and_compared(
    tmp_path, capsys, without_ray, monkeypatch
):
    keys = {"score.method": "adaptive", "select": {}, "splits": {"train": 0.3, "test": 0.7}}
    recipe = recipe_file(tmp_path, keys, tasks=60, leak_rate=0.5)
    generate(recipe, out=tmp_path / "run")
    weak = evaluate(recipe, out=tmp_path / "weak", tasks_from=tmp_path / "run")
    run, played = (
        {e.task_id: e for e in EPISODES.read(Folder(tmp_path / name))} for name in ("run", "weak")
    )

    assert 5 < len(played) < sum(e.status == "done" for e in run.values())
    assert {run[task].status for task in played} == {"done"}
    assert {(e.method, len(e.turns)) for e in played.values()} == {("fixed", 2)}
    assert {len(turn.candidates) for e in played.values() for turn in e.turns} == {1}
    assert any(e.static != run[task].static for task, e in played.items())
    truth = fmean(1 - (1 - World().chance(int(task[1:]), [])) ** 5 for task in played)
    assert weak.scores.by_turn[0].value == pytest.approx(truth, abs=0.1)
    # Half of first replies leak, and half of second ones.
    assert (
        weak.scores.figures["Leaked replies"].value > weak.scores.figures["Wasted turns"].value > 0
    )

    seen = [e.task_hash for e in played.values()]
    better = {"student.engine_args.level": 2, "student.adapter": fake_adapter(tmp_path / "a", seen)}
    strong = evaluate(
        recipe,
        out=tmp_path / "<strong>",
        overrides=better,
        tasks_from=tmp_path / "run",
        compare=[tmp_path / "weak"],
        allow_trained=True,
    )
    (beside,) = strong.comparisons
    assert beside.lead.by_turn[-1].low > 0
    assert beside.turns_to_match == 0
    assert "Lead over weak" in next(evaluation_lines(strong))
    assert json.loads((tmp_path / "<strong>/eval.json").read_text()) == strong.model_dump()
    drawn = ElementTree.parse(tmp_path / "<strong>/eval.svg")
    assert len(drawn.findall(".//{*}polyline")) == 2
    assert "<strong>" in "".join(drawn.getroot().itertext())

    options = ["--out", tmp_path / "weak", "--tasks-from", tmp_path / "run"]
    with monkeypatch.context() as patch:  # A finished evaluation plays nothing again.
        patch.delattr("odqs_workers.group.actor_group")
        code, said = command(capsys, "eval", recipe, *options)
    assert (code, said.splitlines()[:-1]) == (0, list(evaluation_lines(weak)))
    with pytest.raises(InputError, match="not among these tasks"):
        evaluate(recipe, out=tmp_path / "weak", tasks_from=tmp_path / "run", split="train")
    with pytest.raises(InputError, match=r"Pass@5 over 2 turn\(s\), and this recipe Pass@1"):
        evaluate(recipe, out=tmp_path / "k", overrides={"score.k": 1}, compare=[tmp_path / "weak"])


def seeded(dice, effect, tasks=40):
    """Three seeds of one arm. Tasks differ alike in all, and each seed has luck of its own."""
    rules = DialogueRules(turns=1)
    lucks = [dice.gauss(0, 0.08) for _ in range(3)]
    ends = ([0.5 + effect + luck + dice.gauss(0, 0.05) for _ in range(tasks)] for luck in lucks)
    return [tallied((episode(str(n), [0, v]) for n, v in enumerate(e)), rules) for e in ends]


def test_interval_over_seeds_holds_the_true_lead_where_one_over_tasks_does_not():
    dice, over_seeds, over_tasks = random.Random(0), 0, 0
    for _ in range(100):
        ours, theirs = seeded(dice, 0.05), seeded(dice, 0)
        lead = scores(ours, tasks_of(ours), theirs).by_turn[1]
        first = scores(ours[:1], tasks_of(ours), theirs[:1]).by_turn[1]
        over_seeds += lead.low <= 0.05 <= lead.high
        over_tasks += first.low <= 0.05 <= first.high
    assert over_seeds >= 90
    assert over_tasks < 50
