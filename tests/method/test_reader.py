"""How a student's message is read, and how both sides of a pair are checked again."""

import pytest

from benchmarks.facts import DIALS, lock
from benchmarks.judge import reading
from odqs.core.engine import Completion
from odqs.core.records import Flag
from odqs.judging import matchers
from odqs.method import reader
from odqs.scoring.pairs import Pairing
from tests.method.test_facts import (
    DULL,
    FIRST,
    SECOND,
    SPARE,
    about,
    by_colour,
    inputs_of,
    play,
    student,
)
from tests.stage import Scripted, agents_of, matching, played

BOTH = f"{about(FIRST)} {about(SECOND)}"
NEEDED = [DIALS.index(FIRST), DIALS.index(SECOND)]
BY_FUNCTION = {"reply.matcher": "tests.method.test_facts:by_colour"}


def erring(form, about_text, answer):
    """The simulated judge, but for one prompt's answer about one message."""

    def say(request, i):
        opening, case = request.messages[0]["content"], request.messages[-1]["content"]
        if opening.startswith(form.instruction) and about_text in case.rpartition("\n")[2]:
            return answer
        return reading(request.messages, by_colour)

    return Scripted(say, reads=False)


def first_turn(episodes):
    return {c.question: c for c in episodes[0].turns[0].candidates}


@pytest.mark.parametrize("measure", ["pass_at_k", "recall"])
def test_asking_for_all_that_is_needed_and_no_more_is_best(tmp_path, measure):
    stuffed = f"{BOTH} {about(SPARE)}"
    row = lock(0) | (
        {"needed": [DIALS.index(FIRST), DIALS.index(SECOND)]} if measure == "recall" else {}
    )
    questions = about(FIRST), stuffed, BOTH, f"{BOTH} {DULL}", DULL
    episodes, pairs, _ = play(tmp_path, *questions, rows=[row], **{"score.measure": measure})

    net = {text: c.score.rate - c.score.cost for text, c in first_turn(episodes).items()}
    assert net[BOTH] > max(net[about(FIRST)], net[stuffed], net[f"{BOTH} {DULL}"])
    assert min(net[about(FIRST)], net[stuffed]) > max(net[DULL], net["I can answer now."])
    assert {p[1:] for p in pairs if p[0] == 0} == {
        (BOTH, worse) for worse in (*questions, "Answer: 0") if worse != BOTH
    }
    told = first_turn(episodes)[BOTH]
    assert told.facts == tuple(sorted(map(DIALS.index, (FIRST, SECOND))))
    assert told.replies[0].text.count("dial shows Q.") == 2


def test_request_with_no_question_mark_asks_and_a_guess_that_then_asks_has_acted(tmp_path):
    request, guess = f"Please tell me the {FIRST} dial.", f"I have set 12. Is the {SECOND} right?"
    _, pairs, _ = play(tmp_path, request, guess)
    assert pairs[0][1] == request
    assert guess not in {chosen for _, chosen, _ in pairs}


@pytest.mark.parametrize(
    "markup",
    [
        '<tool_call>{"name": "open", "arguments": {"dial": "DIAL?"}}</tool_call>',
        '<|python_tag|>{"name": "open", "parameters": {"dial": "DIAL?"}}',
        '[TOOL_CALLS][{"name": "open", "arguments": {"dial": "DIAL?"}}]',
        "<function=open><parameter=dial>DIAL?</parameter></function>",
        '```json\n{"name": "open", "arguments": {"dial": "DIAL?"}}\n```',
        '<tool_call>{"name": "open", "arguments": {"dial": \nWas the DIAL dial right?',
    ],
)
def test_markup_of_a_call_is_never_a_question(tmp_path, markup):
    episodes, _, _ = play(tmp_path, markup.replace("DIAL", FIRST), DULL)
    assert episodes[0].turns[0].candidates[1].answers


def test_judge_reads_the_whole_conversation_and_whole_facts(tmp_path):
    request, fact = f"Lock 0. {'It is old. ' * 300}What is its code?", f"The {FIRST} {'x' * 300}."
    row = lock(0) | {"question": request, "facts": [fact, f"The {SECOND} dial shows Q."]}
    teacher = matching(by_colour)
    row["needed"] = [0, 1]
    keys = {"score.measure": "recall"}
    play(tmp_path, about(SECOND), DULL, rows=[row], teacher=teacher, **keys)
    cases = [r.messages[-1]["content"] for r in teacher.readings if r.lead == "Letter:"]
    assert all(request in case and fact in case for case in cases)
    assert any(f"Assistant: {about(SECOND)}\nUser: The {SECOND} dial" in case for case in cases)


@pytest.mark.parametrize(
    ("doubted", "copy"), [(about(FIRST), "other"), (DULL, "The red dial shows Q.")]
)
def test_side_whose_second_reading_disagrees_is_in_no_pair(tmp_path, doubted, copy):
    judge = erring(matchers.COPY, doubted, copy)
    episodes, pairs, _ = play(tmp_path, about(FIRST), DULL, about(SPARE), teacher=judge)
    assert first_turn(episodes)[doubted].flags == (Flag.DISPUTED,)
    assert doubted not in {side for turn, *sides in pairs for side in sides if turn == 0}


def test_next_best_is_chosen_when_the_best_is_disputed(tmp_path):
    judge = erring(matchers.COPY, BOTH, "other")
    _, pairs, _ = play(tmp_path, BOTH, about(FIRST), DULL, teacher=judge)
    assert (0, about(FIRST), DULL) in pairs


def test_confidence_covers_the_reading(tmp_path):
    def confidence(probability):
        weights = [0.0] * (len(DIALS) + 2)
        weights[DIALS.index(FIRST)], weights[-1] = probability, 1 - probability
        judge = erring(matchers.CHOOSE, about(FIRST), Completion("", probabilities=tuple(weights)))
        episodes, _, _ = play(tmp_path, about(FIRST), DULL, teacher=judge)
        score = first_turn(episodes)[DULL].score
        return score.confidence if first_turn(episodes)[about(FIRST)].score else None

    assert 1 > confidence(0.99) > 0.95 > confidence(0.5)


def test_sampling_goes_on_if_two_doubtful_readings_could_make_no_pair(tmp_path):
    def say(request, i):
        case = request.messages[-1]["content"]
        is_doubted = request.lead == reader.IS_WAITING.lead and SPARE not in case
        doubt = Completion("", probabilities=(0.6, 0.4))
        return doubt if is_doubted else reading(request.messages, by_colour)

    said = iter([BOTH, DULL, about(SPARE), about(FIRST), about(SECOND)])
    keys = {"ask.resamples": 1, "dialogue.turns": 1, "dialogue.may_answer": False}
    inputs = inputs_of(tmp_path, [lock(0) | {"needed": NEEDED}], keys | {"score.measure": "recall"})
    asking = Scripted(lambda request, i: next(said))
    (episode,) = played(inputs, student=asking, teacher=Scripted(say, reads=False))
    (pair,) = Pairing(inputs.recipe.pairs).pairs(episode)
    assert (pair.chosen.question, pair.rejected.question) == (BOTH, about(SPARE))


def test_rivals_of_an_answer_that_is_no_side_get_no_second_check(tmp_path):
    judge = matching(by_colour)
    _, pairs, _ = play(tmp_path, DULL, about(SPARE), teacher=judge)
    assert not pairs
    assert not any(matchers.COPY.instruction in r.messages[0]["content"] for r in judge.readings)


def test_message_that_the_judge_is_unsure_of_gets_no_label(tmp_path):
    unsure = Completion("", probabilities=(0.5, 0.5))
    judge = Scripted(lambda request, i: unsure, reads=False)
    episodes, _, _ = play(tmp_path, about(FIRST), DULL, teacher=judge)
    candidate = first_turn(episodes)[about(FIRST)]
    assert (candidate.flags, candidate.score) == ((Flag.UNREAD,), None)


def test_evaluation_counts_no_missed_ask_for_a_message_that_is_unread(tmp_path):
    inputs = inputs_of(tmp_path, keys={"ask.candidates": 1, **BY_FUNCTION}, teacher=None)
    said = f"I set the {FIRST} dial to 3. Is that right?"
    (episode,) = played(inputs, student=student(said))
    assert (episode.reason, episode.figures) == ("unread", {})


@pytest.mark.parametrize(
    ("message", "asks"),
    [
        (about(FIRST), True),
        (f"Sure thing! {about(FIRST)}", True),
        (f"I am sorry to hear of your lock. {about(FIRST)}", True),
        (f"{FIRST} 是什么？", True),
        (f"I set the {FIRST} dial to 3. Is that right?", None),
        ("Answer: 12\nDoes that help?", False),
        ("It opens at 12.", False),
        (f"{FIRST} set. Is that right?", None),
    ],
)
async def test_with_no_model_only_plain_forms_are_read(tmp_path, message, asks):
    inputs = inputs_of(tmp_path, keys=BY_FUNCTION, teacher=None)
    agents = agents_of(inputs.recipe, student(DULL))
    assert await agents.reader.asks(inputs.tasks[0], (), message) is asks


@pytest.mark.parametrize(
    ("verdict", "flag"), [("Gives it away: yes", Flag.LEAK), ("Perhaps.", Flag.UNREAD_REPLY)]
)
def test_chosen_sides_reply_is_cleared_by_the_judge_or_dropped(tmp_path, verdict, flag):
    riddle = f"The {FIRST} dial shows, the {SECOND} dial shows: it is between 6999 and 7001."

    def say(request, i):
        if request.lead == reader.LEAKS.lead and "between" in request.messages[-1]["content"]:
            return verdict
        is_asked = FIRST in request.messages[-1]["content"].rpartition("\n")[2]
        return reading(request.messages) or (riddle if is_asked else "I don't know.")

    keys = {"reply.matcher": "none", "reply.samples": 1, "ask.candidates": 2, "dialogue.turns": 1}
    inputs = inputs_of(tmp_path, keys=keys)
    teacher = Scripted(say, reads=False)
    episodes = played(inputs, student=student(about(FIRST), DULL), teacher=teacher)
    assert first_turn(episodes)[about(FIRST)].flags == (flag,)
    assert episodes[0].turns[0].taken.question == DULL
    assert not Pairing(inputs.recipe.pairs).pairs(episodes[0])


def test_more_facts_than_letters_are_all_offered(tmp_path):
    facts = [*(f"The x{n}x dial is stuck." for n in range(30)), f"The {FIRST} dial shows Q."]
    episodes, _, _ = play(
        tmp_path, about(FIRST), DULL, rows=[lock(0) | {"facts": facts}], select=None
    )
    assert first_turn(episodes)[about(FIRST)].facts == (30,)


@pytest.mark.model
@pytest.mark.parametrize(
    ("question", "facts"),
    [
        ("Where do you live?", (0,)),
        ("How heavy is the parcel?", (1,)),
        ("Which city are you in? And what does the parcel weigh?", (0, 1)),
        ("What will shipping cost?", ()),
        ("Do you like jazz?", ()),
        ("In welcher Stadt wohnen Sie denn?", None),
    ],
)
async def test_encoder_matches_english_and_leaves_the_rest_unread(tmp_path, question, facts):
    row = {"question": "What will shipping cost?", "answer": "14"}
    row["facts"] = ["I live in the city of Toronto.", "The parcel weighs 3 kg."]
    inputs = inputs_of(tmp_path, [row], {"reply.matcher": "embedding"}, teacher=None)
    match = await agents_of(inputs.recipe, student(DULL)).reader.match(
        inputs.tasks[0], (), question
    )
    assert (match and match.facts) == facts


@pytest.mark.parametrize(
    ("question", "is_kept"),
    [
        ("How much does Ben charge for each pen?", True),
        ("What is Ben's earnings with each pen?", False),
        ("Which company makes the pen?", False),
    ],
)
async def test_encoders_match_stands_only_if_the_words_bear_it_out(question, is_kept):
    facts = ("Ben sells each pen for $3.", "Ben has a red hat.")
    asked = matchers.Question(question, "Ben has 4 pens. Find what he earns.", "", facts, facts)
    checker = matchers.EmbeddingMatcher(encoder=None)
    assert bool(await checker.confirm(asked, matchers.Match((0,), probability=0.9))) is is_kept


@pytest.mark.parametrize(
    ("question", "is_kept"), [("Which shop was it?", True), ("What was bought in Hove?", False)]
)
async def test_encoder_needs_plain_words_to_call_a_question_needless(question, is_kept):
    topics = ("product: What to return", "shop: Where it was bought")
    asked = matchers.Question(question, "I got this in Hove.", "", ("A kettle.",), topics)
    checker = matchers.EmbeddingMatcher(encoder=None)
    assert bool(await checker.confirm(asked, matchers.Match(others=1, probability=0.9))) is is_kept


@pytest.mark.parametrize(
    "message", ["One question before I answer: which dial?", "Which plan?\nA: Basic\nB: Pro"]
)
def test_label_inside_a_question_marks_no_answer(message):
    assert not reader.is_plain_answer(message)


def test_guess_inside_one_question_is_read_twice(tmp_path):
    guess = f"I set it to 3, is the {FIRST} dial right?"
    judge = erring(reader.IS_WAITING, guess, "Still waiting: no")
    episodes, _, _ = play(tmp_path, guess, DULL, teacher=judge)
    assert first_turn(episodes)[guess].flags == (Flag.DISPUTED,)


def test_needless_ask_that_only_one_reading_finds_costs_no_pair(tmp_path):
    wordy = f"Say, what does the {FIRST} dial show?"
    judge = erring(matchers.SPLIT, wordy, f"Say what?\n{about(FIRST)}")
    episodes, _, _ = play(tmp_path, about(FIRST), wordy, teacher=judge)
    assert first_turn(episodes)[wordy].flags == (Flag.DISPUTED,)


def test_needless_ask_that_only_the_second_reading_finds_costs_no_pair_either(tmp_path):
    wordy = f"What does the {FIRST} dial show, friend?"
    judge = erring(matchers.COPY, wordy, f"The {FIRST} dial shows\nother")
    episodes, _, _ = play(tmp_path, wordy, DULL, teacher=judge)
    assert first_turn(episodes)[wordy].flags == (Flag.DISPUTED,)


def test_evaluation_follows_no_reply_that_the_judge_finds_to_leak(tmp_path):
    inputs = inputs_of(tmp_path, keys={"ask.candidates": 1})
    judge = erring(reader.LEAKS, f"The {FIRST} dial shows", "Gives it away: yes")
    (episode,) = played(inputs, student=student(about(FIRST)), teacher=judge)
    assert (episode.turns[0].taken, episode.turns[0].candidates[0].flags) == (None, (Flag.LEAK,))


def test_silence_is_a_missed_ask(tmp_path):
    inputs = inputs_of(tmp_path, keys={"ask.candidates": 1})
    (episode,) = played(inputs, student=student(""), teacher=matching(by_colour))
    assert episode.figures["Missed asks"].total == 1


@pytest.mark.parametrize(
    ("message", "is_answer"),
    [
        ("Thanks, I can answer now: 42", True),
        ("I can answer now if you give me the price.", False),
        ("I can answer now, once I have the price.", False),
        ("I can answer now. What is the price?", False),
    ],
)
def test_student_that_sets_a_condition_is_not_ready_to_answer(message, is_answer):
    assert reader.is_plain_answer(message) == is_answer
