import itertools
import random
from decimal import Decimal
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.trust import ADAPTIVE, EQUAL_QUESTIONS, ONE_REPLY, PAPER, simulate, wide, wrong
from odqs import pass_at_k
from odqs.core.records import Ask, Candidate, Reply
from odqs.core.scores import Score
from odqs.core.short_answer import ShortAnswer
from odqs.environments.math.grader import grade
from odqs.method.context import EpisodeContext
from odqs.method.ranking import rank, score_of
from odqs.scoring.exact import Branch, answer_probability
from odqs.scoring.posterior import Posterior, may_settle
from odqs.scoring.replies import Observation, Question, ReplyModel
from tests.stage import PEARS, Scripted, agents_of, recipe_with


@given(
    st.integers(1, 8).flatmap(lambda n: st.tuples(st.just(n), st.integers(0, n), st.integers(1, n)))
)
def test_pass_at_k_is_the_share_of_subsets_with_a_right_attempt(case):
    samples, correct, k = case
    subsets = itertools.combinations([i < correct for i in range(samples)], k)
    assert pass_at_k(samples, correct, k) == pytest.approx(fmean(map(any, subsets)))


def test_pass_at_k_refuses_fewer_samples_than_k():
    with pytest.raises(ValueError, match="Pass@5"):
        pass_at_k(4, 1, 5)


def test_score_is_given_at_another_k_from_its_counts():
    assert Score(0.0, 0.2, samples=10, correct=2).pass_at(2) == pytest.approx(1 - 28 / 45)
    assert Score(0.0, 0.2).pass_at(2) == pytest.approx(0.36)


def posterior_of(correct, samples, costs=None):
    """For questions with one reply each, after which so many attempts were correct."""
    rates = [count / samples for count in correct]
    model = ReplyModel([Question([Observation(r, samples)]) for r in rates], reply_luck=False)
    return Posterior.of(rates, model.draws, costs or [0] * len(rates), range(len(rates)))


def test_same_gap_earns_less_confidence_as_the_best_of_many():
    alone, among = posterior_of([9, 3], 25), posterior_of([9, 3, *[6] * 6], 25)
    assert among.confidence(1) < alone.confidence(1) - 0.1


@pytest.mark.parametrize("samples", [25, 400, 10_000])
def test_equal_candidates_earn_no_confidence_at_any_sample_size(samples):
    dice = random.Random(0)
    sure = 0
    for _ in range(20):
        rate = dice.random()
        correct = [sum(dice.random() < rate for _ in range(samples)) for _ in range(5)]
        sure += sum(c >= 0.95 for c in map(posterior_of(correct, samples).confidence, range(5)))
    assert sure <= 1


def test_confidence_is_calibrated_on_rates_that_its_prior_does_not_describe():
    dice, claimed, right = random.Random(1), [], []
    for _ in range(600):
        rates = [dice.betavariate(0.7, 2) for _ in range(5)]
        posterior = posterior_of([sum(dice.random() < r for _ in range(10)) for r in rates], 10)
        for i, rate in enumerate(rates):
            if (confidence := posterior.confidence(i)) >= 0.8:
                claimed.append(confidence)
                right.append(rates[posterior.leader] > rate)
    assert len(claimed) > 500
    assert fmean(right) >= fmean(claimed) - 0.01


def test_confidence_counts_the_cost():
    free, slight, some, dear = (
        posterior_of([20, 20], 25, [0, cost]).confidence(1) for cost in (0, 0.05, 0.2, 0.5)
    )
    assert free < 0.5 < slight < some < dear
    assert dear > 0.99


@pytest.mark.parametrize("correct", [3, 6, 9, 13])
@pytest.mark.parametrize("rate", [0.2, 0.5])
def test_stored_belief_gives_the_posteriors_chance_of_a_higher_rate(correct, rate):
    questions = [Question([Observation(count / 25, 25)]) for count in (correct, 1)]
    model = ReplyModel(questions, reply_luck=False)
    drawn = (model.draws[0] > rate).mean()
    assert fmean(each > rate for each in model.belief(0)) == pytest.approx(drawn, abs=0.1)


@pytest.mark.parametrize(
    ("confidence", "spent", "continues"),
    [(0.6, 0.1, True), (0.6, 0.4, False), (0.85, 0.4, True), (0.85, 1, False)],
)
def test_sampling_stops_on_what_is_hopeless_or_spent(confidence, spent, continues):
    assert may_settle(confidence, spent) is continues


async def test_equally_good_questions_give_a_pair_in_twenty_turns_at_most():
    assert len((await simulate(250, ADAPTIVE, spread=0)).pairs()) <= 0.05 * 250


async def test_luck_in_the_reply_gives_next_to_no_pair():
    # One lucky turn gives up to four pairs, so the bound is the target plus its sampling error.
    noisy = [(keys, world) for keys, world in EQUAL_QUESTIONS.values() if world]
    played = [await simulate(40, keys, spread=0, **world) for keys, world in noisy]
    assert fmean(len(turns.pairs()) / 40 for turns in played) <= 0.05 + 0.05
    assert len((await simulate(20, PAPER, spread=0, luck=3)).paper_pairs()) > 2 * 20


@pytest.mark.parametrize("keys", [{}, ONE_REPLY])
async def test_default_rule_finds_real_gaps_with_half_the_attempts(keys):
    ours, paper = [await simulate(60, given, spread=3) for given in (ADAPTIVE | keys, PAPER)]
    assert ours.attempts <= paper.attempts / 2
    assert wide(ours.pairs()) >= 0.6 * wide(paper.paper_pairs())
    assert wrong(ours.pairs()) <= 2


@pytest.mark.parametrize("method", ["adaptive", "fixed"])
async def test_next_baseline_does_not_inherit_the_winners_luck(method):
    def say(request, i):
        return "Answer: 18" if random.Random(request.seed + i).random() < 0.1 else "Answer: 9"

    agents = agents_of(recipe_with(ONE_REPLY), Scripted(say), None)
    asked = [Candidate(Ask("Why?"), replies=(Reply(f"Hint {i}."),)) for i in range(5)]
    winners, baselines = [], []
    for n in range(100):
        context = EpisodeContext(PEARS, play=n)
        ranking = await rank(context, agents, method, (), asked)
        winner, carried = ranking.candidates[ranking.best], ranking.carried[ranking.best]
        winners.append(winner.score.value)
        baselines.append(
            (carried or await score_of(context, agents, method, winner.exchanges)).value
        )
    true = 1 - 0.9**5
    assert fmean(winners) > true + 0.15
    assert fmean(baselines) == pytest.approx(true, abs=0.08)


LINES = [
    ("1350", " 1350\n", True),
    ("1350", " $1,350.00.\n", True),
    ("1350", " **1350** pages\n", True),
    ("1350", " \\boxed{1350}\n", True),
    ("1350", " 135\n", False),
    ("1350", " 13500", False),
    ("1350", " 1350.5", False),
    ("1350", " -1350\n", False),
    ("1350", " 1350 + 1", False),
    ("1350", " 1350/2", False),
    ("1350", " 1350 million", False),
    ("1350", " 1350 or 2", False),
    ("1350", "\n", False),
    ("-7", " -7\n", True),
    ("-7", " −7 degrees\n", True),
    ("3", " 3 boxes of 6 = 18\n", False),
    ("18", " 18, no wait, 20\n", False),
    ("5", " 5k\n", False),
    ("2", " 2 minutes\n", False),
    ("2", " 2 page\n", False),
    ("2", " 2%\n", False),
    ("3", " 3\\pi\n", False),
    ("-7", " 7\n", False),
    ("4.5", " 4.50\n", True),
    ("4.5", " 4.55", False),
    ("4.5", " 4.\n", False),
    ("0.5", " .5\n", True),
    ("0", " 0\n", True),
    ("42", " <42>\n", True),
    ("42", " <42\n", False),
    ("100", " 100.\n", True),
    ("100", " 1\n", False),
]


@pytest.mark.parametrize(("answer", "line", "stated"), LINES)
async def test_short_answer_is_never_read_against_the_grader(answer, line, stated):
    short = ShortAnswer(Decimal(answer), ("pages", "degrees"))
    # The walk stops at the first verdict, however the line is cut into tokens.
    verdicts = (short.stated_by(line[:end]) for end in range(len(line) + 1))
    assert short.stated_by(line) is stated
    assert (await grade(f"Answer:{line}", answer)).holds in (stated, None)
    if stated:
        assert False not in verdicts


async def test_chance_adds_up_every_tokenization_and_spelling():
    model = {
        "": {" 18": 0.4, " 1": 0.3, " $": 0.1, " 9": 0.2},
        " 18": {"\n": 0.5, "0": 0.25, ".": 0.25},
        " 18.": {"\n": 0.6, "5": 0.4},
        " 1": {"8\n": 0.5, "\n": 0.5},
        " $": {"18 each\n": 0.5, "18 dozen\n": 0.5},
    }
    texts = [""]

    async def branches(tokens):
        said = texts[tokens[-1]] if tokens else ""
        texts.extend(said + piece for piece in model[said])
        return [
            Branch(texts.index(said + p), said + p, chance) for p, chance in model[said].items()
        ]

    expected = 0.4 * (0.5 + 0.25 * 0.6) + 0.3 * 0.5 + 0.05
    # The line with a word that is no known unit is unread, and so neither right nor wrong.
    chance = await answer_probability(ShortAnswer(Decimal(18), ("each",)), branches)
    assert chance == pytest.approx(expected / 0.95)
