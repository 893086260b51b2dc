import pytest

from odqs.judging.judge import Judge, UnreadableVerdict, named_option
from odqs.recipe.keys import Judging
from tests.stage import Scripted


@pytest.mark.parametrize(
    ("said", "option"),
    [
        ("Verdict: Yes.", "yes"),
        ("It could be yes.\n**Verdict:** no, it is not", "no"),
        ("no", "no"),
        ("Verdict: yes or no", None),
        ("Verdict: yes, no", None),
        ("Verdict: nothing", None),
        ("", None),
    ],
)
def test_verdict_is_the_option_that_it_starts_with(said, option):
    assert named_option(said, ("yes", "no")) == option


@pytest.mark.parametrize("said", ["Verdict: 2, 3", "Verdict: Key question 2", "Verdict: 2 and 3"])
def test_first_of_a_list_is_taken_where_several_may_be_right(said):
    assert named_option(said, ("1", "2", "3", "none"), several=True) == "2"


def test_option_is_not_mistaken_for_its_prefix():
    assert named_option("Verdict: 12", [str(n) for n in range(13)]) == "12"


@pytest.mark.parametrize("options", [("C", "C++", "C#"), ("5", "-5"), ("<", ">", "=")])
def test_options_that_differ_only_in_signs_are_told_apart_or_left_unread(options):
    assert [named_option(f"**Verdict:** {option}.", options) for option in options] == [*options]
    assert named_option(f"Verdict: {options[0]}, I think", options) is None


async def test_unreadable_verdict_is_asked_for_again_and_is_never_a_no():
    judge = Judge(Scripted(lambda r, i: "Verdict: yes" if r.temperature else "Hm."), Judging())
    assert await judge.agrees("Is it so?")
    assert await judge.agrees("Is it so?")
    assert judge.bill()["judge"].requests == 2
    assert judge.bill() == {}
    with pytest.raises(UnreadableVerdict, match="stronger judge"):
        await Judge(Scripted(lambda r, i: "Hm."), Judging()).agrees("Is it so?")
