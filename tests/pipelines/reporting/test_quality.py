import random
import tempfile
from contextlib import contextmanager

import pytest

from odqs.core import statistics as intervals
from odqs.core.records import Ask, Candidate, Episode, Flag, Reply, Turn
from odqs.core.scores import Score
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES
from odqs_pipelines.jobs.export.flatten import tables_of
from odqs_pipelines.jobs.export.selection import Selection
from odqs_pipelines.results import metrics
from odqs_pipelines.results.summary import summarize
from tests.stage import recipe_with


def candidate(question, value=None, *, reply="A hint.", leak=False, flags=()):
    score = None if value is None else Score(value, value, confidence=1.0)
    replies = (Reply(reply, leak="states it" if leak else None),)
    return Candidate(Ask(question), flags=flags, replies=replies, score=score)


def turn(baseline, *candidates):
    best = max((c.score.rate, -i) for i, c in enumerate(candidates) if c.score)
    prompt = ({"role": "user", "content": "How many?"},)
    return Turn(prompt, Score(baseline, baseline), candidates, -best[1], -best[1])


def episode(task, *turns, final=0.0, method="exact", reason="last_turn", play=0, **fields):
    fields = {"question": "How many?"} | fields
    return Episode(
        task, task, fields, play, "done", reason, method, None, turns, Score(final, final)
    )


@contextmanager
def tabulated(episodes, overrides=None):
    """The tables, the summary and the recipe, with no dataset written."""
    recipe = recipe_with(overrides)
    with tempfile.TemporaryDirectory() as path:
        EPISODES.write(folder := Folder(path), episodes)
        with tables_of(Selection(folder, recipe)) as tables:
            measured = {"quality": metrics.quality_of(tables, recipe, None), "complete": True}
            yield tables, summarize(tables).model_copy(update=measured), recipe


def summarized(episodes, overrides=None):
    with tabulated(episodes, overrides) as (_, summary, _):
        return summary


def quality_of(episodes, overrides=None):
    return summarized(episodes, overrides).quality


def warnings_of(quality):
    return [" ".join(check.fault) for check in quality.checks.values() if check.fault]


def word(n):
    return "".join(random.Random(n).choices("bcdfg", k=8))


def sound(n):
    """An episode with no fault. The chosen question is the longer on its first turn only."""
    first = turn(0, candidate(f"Is {word(n)} a red box?", 0.5), candidate("Why?", 0.1))
    second = turn(
        0.5, candidate(f"Is {word(n)} wet?", 0.8), candidate("Who bought the pears first?", 0.4)
    )
    return [first, second]


def templated(n):
    rejected = "Why?" if n % 2 else "Who was it that bought all of the pears first?"
    return [turn(0, candidate(f"What is {n} times the rate?", 0.9), candidate(rejected, 0.1))]


def leaking(n):
    first, second = sound(n)
    leaks = [candidate("Well?", leak=True, flags=(Flag.LEAK,))] * 3
    return [turn(0, *first.candidates, *leaks), second]


def wordy(n):
    return sound(n)[:1]


def run_of(make, tasks=100):
    return [episode(f"t{n}", *make(n)) for n in range(tasks)]


def test_sound_run_gets_no_warning():
    quality = quality_of(run_of(sound, 200))
    assert {check.finding for check in quality.checks.values()} == {"fine"}
    assert warnings_of(quality) == []


@pytest.mark.parametrize(
    ("make", "name", "value", "key"),
    [
        (templated, "template", 1, "ask.instruction"),
        (leaking, "leaks", 3 / 7, "reply.system"),
        (wordy, "length", 1, "ask.instruction"),
    ],
)
def test_each_fault_raises_its_own_warning_and_no_other(make, name, value, key):
    quality = quality_of(run_of(make))
    assert [n for n, check in quality.checks.items() if check.finding == "warning"] == [name]
    assert quality.checks[name].estimate.value == pytest.approx(value)
    (warning,) = warnings_of(quality)
    assert key in warning


def test_shorter_chosen_questions_are_a_length_bias_too():
    assert quality_of(run_of(lambda n: sound(n)[1:])).checks["length"].finding == "warning"


def test_few_tasks_give_no_warning_however_often_they_are_played():
    plays = [episode(f"t{n}", *wordy(n), play=play) for n in range(9) for play in range(20)]
    assert quality_of(plays).checks["length"].finding == "too_few"


def test_one_pair_won_by_a_kept_leak_warns():
    won = turn(0, candidate("Is it 18?", 1.0, flags=(Flag.LEAK,)), candidate("Why?", 0.1))
    keep = {"dialogue.leaks": "keep"}
    assert quality_of(run_of(sound), keep).checks["kept_leaks"].finding == "fine"
    (warning,) = warnings_of(quality_of([*run_of(sound), episode("won", won)], keep))
    assert "dialogue.leaks" in warning


def test_leak_rate_counts_a_leak_that_the_second_try_mended():
    replies = Reply("18", leak="states it", scored=False), Reply("A hint.", again=True)
    mended = Candidate(Ask("Why?"), replies=replies, score=Score(0.5, 0.5))
    assert quality_of([episode("t", turn(0, mended))]).checks["leaks"].estimate.value == 1


def test_followed_path_is_the_fresh_score_and_not_the_winners_own():
    first = turn(0.1, candidate("A?", 0.9), candidate("B?", 0.1), candidate("Dropped?"))
    second = turn(0.4, candidate("C?", 0.8), candidate("D?", 0.6))
    curve = quality_of([episode("t", first, second, final=0.5, method="fixed")]).curve
    assert [p.value for p in curve] == pytest.approx([0.1, 0.4, 0.5])


def test_episodes_solved_early_do_not_lower_the_curve():
    easy, hard = turn(0, candidate("A?", 1.0)), turn(0.2, candidate("B?", 0.2))
    quality = quality_of(
        [episode(f"easy{n}", easy, final=1.0, reason="solved") for n in range(20)]
        + [episode(f"hard{n}", hard, hard, hard, final=0.2) for n in range(20)]
    )
    assert [p.value for p in quality.curve] == pytest.approx([0.1, *[0.6] * 3])


def test_adaptive_scores_do_not_reach_the_curve():
    biased = episode("biased", *sound(1), final=1.0, method="adaptive")
    quality = quality_of([biased, episode("t", turn(0, candidate("A?", 0.3)), final=0.3)])
    assert (quality.metrics[0].count, quality.curve[-1].value) == (1, 0.3)


def test_curve_is_at_the_exports_k():
    quality = quality_of([episode("t", *wordy(0), final=0.5)], {"pairs.k": 2})
    assert dict(quality.figures())["Pass@2 after turn 1"][:4] == "0.75"


def test_stored_quality_holds_no_model_text():
    quality = quality_of(run_of(templated))
    assert quality.checks["template"].finding == "warning"
    assert "what is" not in (quality.model_dump_json() + str(quality.figures())).lower()


def test_playing_the_same_tasks_again_does_not_narrow_an_interval():
    values, asked = [0.1, 0.5, 0.4, 0.7, 0.3], turn(0, candidate("Why?", 0.5))
    plays = [
        episode(f"t{task}", asked, final=value, play=play)
        for task, value in enumerate(values)
        for play in range(10)
    ]
    expected = intervals.mean(values, least=0, most=1).model_dump()
    assert quality_of(plays).curve[1].model_dump() == pytest.approx(expected)
