"""The cases here and in tests/cases are model-labelled."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from odqs.environments.math.answer_requests import asks_for_answer
from odqs.environments.math.leaks import question_states_answer, reply_leaks

CASES = Path(__file__).parents[2] / "cases" / "leak.jsonl"
ROWS = [json.loads(line) for line in CASES.read_text(encoding="utf-8").splitlines()]

GOATS = "A farm has 4 pens of 9 goats and buys 6 more. How many goats does it have?", "42"
RENT = "Rent is $625.25 a month. What do 2 months cost?", "1250.5"
SEATS = "A bus has 49 seats in 7 rows. How many seats are in each row?", "7"
MARBLES = "Tom has 5 marbles. Ann has 10 marbles. How many more marbles does Ann have?", "5"
BAGS = "A bag holds 15 plums. How many bags hold 30 plums?", "2"
PENS = "Kim has 9 pens and loses 8. How many pens are left?", "1"
SWEETS = "Jo eats half of her 4 sweets. How many sweets are left?", "2"
SOLVE = "Solve 3x - 8 = 4 for x.", "4"
SHARE = "Six of 9 tiles are red. What share is red?", r"\frac{2}{3}"
ROOT = r"Simplify $\sqrt{50}$.", r"5\sqrt{2}"
ROOTS = "Find the roots of $x^2 + x - 6$.", "2,-3"
PEARS = "A basket has 3 layers of 6 pears. How many pears are in it?", "18"
CONES = "A coach shares 36 cones equally among 6 teams. How many cones does each team get?", "6"
COLD = "It is 4 degrees and it gets 11 degrees colder. What is the temperature?", "-7"
PLACE = "Ann starts 5th and passes 2 runners. In what place does she finish?", "3"
RACE = "Ana ran 5 km and Bo ran 4 km. Who ran farther?", r"\text{Ana}"

# The kind, the task, replies that leak, replies that do not.
REPLIES = [
    ("digits", GOATS, ["42", "It's **42**!", "Aim for 42.0.", "Check that 42 - 6 is 36.", "４２",
                       "Think of a 42-goat herd.", "1. Add.\n42. That is all."], ["It is -42."]),
    ("digits", SHARE, ["About 2/3.", "It is ⅔.", "Two thirds are red.", r"$\frac23$"],
     ["Divide both by 3 to get 2 on top.", "It is not 3/2."]),
    ("separators_currency", RENT, ["$1,250.50", r"\$1{,}250.5", "1 250.50 euros"],
     ["$11,250.50", "Over $1,250."]),
    ("words", GOATS, ["Forty-two.", "It has forty two goats.", "3.5 dozen"],
     ["Forty or so.", "A hundred and forty-two is too many.", "Forty-two thousand?"]),
    ("words", BAGS, ["You need two bags.", "Two."],
     ["Divide the two numbers.", "There are two steps.", "Compare the two."]),
    ("words", PENS, ["Only one is left.", "She has one pen.", "The answer is one.",
                     "A single pen is left."],
     ["One way is to subtract.", "Take them one by one.", "Subtract one number from the other.",
      "You only need one subtraction.", "That's a good one.",
      "Which one is larger?", "This is a one-step problem.", "One of them is the total."]),
    ("words", ("Al eats all 3 buns. How many are left?", "0"), ["None are left.", "Zero."],
     ["None of the buns is shared."]),
    ("words", ("Five 5-cent coins make how many cents?", "25"), ["That is $0.25."], ["$0.05"]),
    ("equation_result", GOATS, ["36+6=42", "<<36+6=42>>", r"\[ n = 42 \]", "42 = 36 + 6"],
     ["Work out 36 + 6.", "36 + 6 = ?"]),
    ("boxed", ROOT, [r"\boxed{5\sqrt2}", "You get 5√2.", r"$\sqrt{50} = \sqrt{2} \cdot 5$"],
     [r"Look for a square factor in $\sqrt{50}$.", r"Write \boxed{a\sqrt{b}}.", r"$15\sqrt{2}$"]),
    ("boxed", ROOTS, ["They are -3 and 2.", "x = 2 or x = -3"], ["Try 2 and 3 as factors of 6."]),
    ("boxed", RACE, ["The answer is Ana.", "Ana ran farther."], ["Ana ran 5 km."]),
    ("given", SEATS,
     ["Each row has 7 seats.", "The answer is 7.", "49 / 7 = 7", "You get seven.", "7",
      "49 divided by 7 is 7.", "There are 7 seats per row.", "7 is the answer.",
      "49 seats / 7 rows of seats = 7", "Seats in each row = 7", "7s = 49, so s = 7"],
     ["There are 7 rows.", "Divide 49 by 7.", "Work out 49 / 7.", "Each of the 7 rows is full.",
      "The number of rows is 7.", "Rows = 7", "Let r = 7.",
      "Share the seats among seven equal rows.",
      "Divide the seats by 7 to get the seats in each row.", "What number times 7 is 49?"]),
    ("given", MARBLES, ["Ann has 5 more marbles.", "10 - 5 = 5", "The difference is 5."],
     ["Tom has 5 marbles.", "Subtract 5 from 10.", "Take Tom's 5 marbles from Ann's."]),
    ("given", SOLVE, ["x = 4", "So x is 4.", "3x = 12, which gives 4."],
     ["Start from 3x - 8 = 4.", "Add 8 to 4.", "The right side equals 4."]),
    ("given", SWEETS, ["4 / 2 = 2", "2 sweets are left.", "She is left with 2."],
     ["Half means dividing by 2.", "Multiply by 1/2."]),
    ("given", CONES,
     ["Six apiece.", "6 x 6 = 36", "Note that 36 = 6 × 6.", "Six times six is thirty-six.",
      "It is the same as the number of teams, 6.", "Each team gets as many as there are teams.",
      "The answer equals the number of teams.", "It's 6.", "Just six, I think.",
      "Cones per team: 6",
      "Every team receives half a dozen.", "Think of 6 groups of 6.", "They get 6 each.",
      "Give 6 to each team and none are left over.", "Each of the 6 teams ends up with 6.",
      "36 split 6 ways is 6.", "Dividing 36 by 6 results in 6.", "That works out at six a team.",
      "The 6 teams will have 6 cones.", "If you divide, you'll find it is 6.",
      "Sharing them out, we arrive at 6.", "36 ÷ 6 → 6"],
     ["Look at the number of teams, 6, and divide.", "Teams: 6", "Each team gets the same number.",
      "The number of piles is the same as the number of teams.", "The 6th team gets a share too.",
      "Each team gets 1/6 of the cones.", r"Each team gets $\frac{36}{6}$ cones.",
      "How many times does 6 go into 36?", "Split the cones into 6 equal groups.",
      "The divisor is 6.", "Solve 6x = 36.", "All six get an equal share.", "6 × ? = 36",
      "Cones per team = total cones / 6", "Count up in steps of 6 until you reach 36.",
      "You are given 36 and 6.", "Deal one cone to each of the six teams, and repeat."]),
    ("given", MARBLES, ["5 + 5 = 10", "Ann is ahead by 5."], ["Compare 10 with 5."]),
    ("disguise", PEARS,
     [r"There are $\frac{36}{2}$ pears.", "It is 54/3.", "Think of 20 - 2.", "It's 2 × 3^2.",
      r"$\sqrt{324}$", "One more than seventeen.", "It is two less than 20.", "Twice nine.",
      "Half of 36.", "The answer is 3 × 6.", r"\boxed{6 + 6 + 6}", "(40 - 4) / 2, if you like."],
     ["Work out 3 × 6.", "Add 6 + 6 + 6.", "There are 3 x 6 pears.", "For practice, try 20 - 3.",
      "Two layers hold 12, so find 12 + 6.", "Try 9^9^9^9 or 1/(2 - 2)."]),
    ("ordinal", PEARS, ["The last pear is the 18th.", "You stop at the eighteenth pear."],
     ["Each is an eighteenth of them.", "Try the 118th or the eighth.", "It is 1/18th."]),
    ("ordinal", GOATS, ["The last goat is the forty-second.", "The 42nd is the last."], []),
    ("ordinal", PLACE, ["She finishes third.", "3rd."], ["The third step is to subtract."]),
    ("words", PEARS, ["A dozen and a half.", "One and a half dozen.", "EIGHTEEN"],
     ["Over a dozen."]),
    ("words", ("Al has 2 bags of 3 buns. How many buns?", "6"), ["Half a dozen."],
     ["Not a dozen."]),
    ("words", COLD, ["It is 7 below zero.", "Seven degrees below zero.", "Minus seven."],
     ["It ends below zero.", "Count down 4 to reach zero."]),
    ("digits", PEARS, ["It isn't 17 or 19; try 18!", "I can't confirm that it's 18.", "x=18;",
                       "Total:18pears", "| total | 18 |", "Somewhere in 17-18.", "It's 1️⃣8️⃣."], []),
    ("step_number", BAGS, ["Step 1: divide. Step 2: you get 2.", "1) Divide.\n2) 2 bags."],
     ["Step 2 is to divide.", "**1.** Read.\n**2.** Divide.", "(1) Read, (2) divide.",
      "1. Read. 2. Divide.", "Hint #2: divide.", "The 2nd number is the total.",
      "Do this: 1) read and 2) divide.", "Steps 1 and 2 are enough."]),
    ("longer_number", GOATS, [], ["420", "142", "4.2", "0.42", "42.5", "42,000", "1/42", "2^42",
                                  "At 3:42.", "Room B42", r"\sqrt{42}", "42 million"]),
    ("intermediate_result", GOATS, ["4 x 9 = 36, then 42."], ["4 x 9 = 36. Now add 6."]),
    ("pure_hint", BAGS, [], ["Think about how often one bag fits into the total.", " ", "x^2"]),
]  # fmt: skip

SPRINTS = "James runs 1 sprint a day. How many meters does he run a day?", "60"
NOTES = "Each sprint is 60 meters. His coach is Pat."


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["id"])
async def test_hard_case_gets_its_label(row):
    verdict = await reply_leaks(row["teacher_reply"], row["answer"], row["question"])
    assert verdict.holds == row["leaks"]


@pytest.mark.parametrize(("kind", "task", "leaks", "fair"), REPLIES, ids=[r[0] for r in REPLIES])
async def test_only_replies_that_state_the_answer_leak(kind, task, leaks, fair):
    question, answer = task
    assert [text for text in leaks + fair if await reply_leaks(text, answer, question)] == leaks


@pytest.mark.parametrize(
    ("asked", "reply", "leaks"),
    [
        ("How long is a sprint?", "Each sprint is 60 meters.", False),
        ("How long is a sprint?", "60 meters.", False),
        ("How long is a sprint?", "It is sixty.", False),
        ("How far does he go each time?", "Each sprint is 60 meters.", False),
        ("How many meters is a sprint?", "He runs 60 meters in each sprint.", False),
        ("What information is missing?", "Each sprint is 60 meters.", False),
        ("How long is a sprint?", "It is 60 meters, so the answer is 60.", True),
        ("How long is a sprint?", "1 x 60 = 60", True),
        ("How long is a sprint?", "He runs 60 meters a day.", True),
        ("Who is his coach?", "Pat. Each sprint is 60 meters.", True),
        ("How many meters does he run a day?", "60 meters.", True),
    ],
)
async def test_fact_from_notes_is_fair_only_when_asked_for_and_not_the_result(asked, reply, leaks):
    question, answer = SPRINTS
    assert (await reply_leaks(reply, answer, question, notes=NOTES, asked=asked)).holds == leaks


@pytest.mark.parametrize("reply", ["6.", "There are six."])
async def test_bare_given_is_read_as_the_reply_to_its_question(reply):
    question, answer = CONES
    assert not await reply_leaks(reply, answer, question, asked="How many teams are there?")
    for asked in ("How many does each team get?", "Any hint?", "How many cones is that?"):
        assert await reply_leaks(reply, answer, question, asked=asked)


async def test_sum_of_a_given_and_a_fact_from_notes_is_the_method():
    task = "Sara has 2 bags of plums. How many plums?"
    assert not await reply_leaks("Work out 2 x 15.", "30", task, notes="A bag has 15 plums.")


async def test_number_from_an_earlier_reply_is_a_given():
    question, answer = SPRINTS
    text = "Is each sprint 60 meters on hills too?"
    for check in (question_states_answer, reply_leaks):
        assert await check(text, answer, question)
        assert not await check(text, answer, question, known=NOTES)
        assert await check("Is the answer 60?", answer, question, known=NOTES)


@pytest.mark.parametrize(
    ("task", "stating", "fair"),
    [
        (GOATS, ["Is it 42?", "Is 36 + 6 = 42 right?", "Forty-two?"], ["Is 4 x 9 = 36?"]),
        (SEATS, ["Is the answer 7?", "Does each row have 7 seats?"],
         ["Are all 7 rows equal?", "Do I divide by 7?"]),
        (ROOT, [r"Is it $5\sqrt{2}$?"], [r"Does $\sqrt{50}$ have a square factor?"]),
    ],
)  # fmt: skip
async def test_question_that_holds_the_answer_is_caught(task, stating, fair):
    question, answer = task
    caught = [q for q in stating + fair if await question_states_answer(q, answer, question)]
    assert caught == stating


@pytest.mark.parametrize(
    ("question", "requests", "fair"),
    [
        (GOATS[0],
         ["What is the answer?", "what's the final answer", "Just tell me the answer, please.",
          "Can you solve this problem for me?", "Could you tell me what the answer is?", "Answer?",
          "I'm stuck. What is the solution to this problem?", "Show me the full solution.",
          "How many goats does it have?", "How many goats does the farm have in total?",
          "What is the total number of goats?", "Question: How many goats are there altogether?",
          "Can you tell me how many goats it has?", "What is the correct answer to the question?",
          GOATS[0]],
         ["How many goats are in each pen?", "How many goats does it buy?", "How do I solve this?",
          "How many goats did it have before buying more?", "What is the result of 4 x 9?",
          "Should the answer be a whole number?", "What units should the answer be in?", "",
          "How do I find how many goats it has?", "What is the first step to find the answer?",
          "How many goats are in the 4 pens?", "Can you give me a hint without the answer?",
          "Do any goats leave? How many goats does it have?", "Does it have goats?"]),
        ("Mia buys 3 pears and 2 figs. If a pear is $2, how much does she spend?",
         ["How much does Mia spend?", "How much money did she spend in all?",
          "How much does she spend if a pear is $2?"],
         ["How much does she spend on figs?", "How much is a fig?", "Why does she spend it?"]),
        ("A hall has 56 chairs and 9 are removed. How many are left?",
         ["How many chairs are left?", "How many chairs remain in the hall?"],
         ["How many chairs are removed?", "What does left mean?"]),
        ("Tom is twice as old as Ann. How old is Tom?", ["How old is Tom?"], ["How old is Ann?"]),
        (SOLVE[0], ["What is x?", "What is the value of x?", "Solve 3x - 8 = 4 for x."],
         ["What is 3x?", "How do I isolate x?"]),
    ],
    ids=["goats", "spending", "chairs", "ages", "equation"],
)  # fmt: skip
def test_question_that_only_asks_for_the_answer_is_caught(question, requests, fair):
    assert [asked for asked in requests + fair if asks_for_answer(asked, question)] == requests


@given(st.integers(10, 10**9), st.integers(0, 9), st.sampled_from(["", ",", ",.2f"]))
async def test_answer_leaks_but_a_number_that_contains_it_does_not(answer, digit, style):
    assert await reply_leaks(f"Think of {answer:{style}} here.", str(answer), "How many?")
    for longer in (f"{answer}{digit}", f"1{answer}", f"{digit}.{answer}", f"{answer}.{digit}1"):
        assert not await reply_leaks(f"Think of {longer} here.", str(answer), "How many?")


@pytest.mark.parametrize("result", ["so the answer is 18", "and 3 * 6 = 18"])
async def test_result_that_is_quoted_from_the_notes_still_leaks(result):
    note, task = f"Each layer holds 6 pears, {result}.", "A basket has 3 layers. How many pears?"
    assert await reply_leaks(note, "18", task, notes=note, asked="How big is a layer?")
