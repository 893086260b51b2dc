import functools
import json

import datasets
import pytest

from benchmarks.judge import reading
from odqs import Exchange, Prompts
from odqs.core.errors import InputError
from odqs.environments.blockers import IRRELEVANT
from odqs.method.reader import LEAKS
from odqs.rl.columns import prompt_row, task_from
from odqs.rl.rollouts import Policy, roll_out
from odqs.tasks import split_of
from odqs_pipelines.inputs import read_inputs
from odqs_pipelines.jobs.online_rl import OnlineRL, prompts
from tests.examples import recipe_named
from tests.stage import PEARS, by_words

RATE = "<asking>What is the rate?</asking>"
LARGE = "<asking>Which total is large?</asking>"
DULL = "<asking>Is it raining?</asking>"
RATE_REPLY = "The rate is 3 for each kilogram."
RIGHT = (
    "</think>```python\ndef shipping_fee(w, total):\n"
    "    return 0 if total >= 80 else 4 - 3 * (-w // 1)\n```"
)
WRONG = "</think>```python\ndef shipping_fee(w, total):\n    return 4\n```"
END = "\0"


@pytest.fixture(scope="module")
def rl():
    return OnlineRL(
        recipe_named("blockers-python"), overrides={"reply.matcher": "tests.stage:by_words"}
    )


def first_row(rl):
    return prompt_row(rl.environment, next(iter(read_inputs(rl.recipe).tasks)))


def rolled(rl, *scripts, max_tokens=2000):
    """The columns that TRL would give a reward. A policy writes its script's pieces in turn."""
    row, queues = first_row(rl), [list(script) for script in scripts]
    policy = Policy(
        sample=lambda contexts, room: [[*map(ord, queues[c[0]].pop(0) + END)] for c in contexts],
        encode=lambda text: [*map(ord, text)],
        decode=lambda tokens: "".join(map(chr, tokens)).replace(END, ""),
        end_tokens=[ord(END)],
        max_tokens=max_tokens,
    )
    tasks, contexts = [task_from(row["task"])] * len(scripts), [[i] for i in range(len(scripts))]
    done = roll_out(policy, rl.respondent, tasks, contexts, max_asks=6)
    texts = [policy.decode(tokens) for tokens in done["completion_ids"]]
    return done | {"prompts": contexts, "completions": texts, "task": [row["task"]] * len(scripts)}


def unanswered(rl, *completions):
    """The same, with TRL's own sampling."""
    return {
        "prompts": [],
        "completions": completions,
        "task": [first_row(rl)["task"]] * len(completions),
    }


def pears(tmp_path, kind="math", cells=None, **models):
    row = {
        "question": "A basket has 3 layers of pears. How many pears?",
        "notes": "The basket is wicker. Each layer holds 6 pears.",
        "answer": "18",
    } | (cells or {})
    (tmp_path / "pears.jsonl").write_text(json.dumps(row))
    tasks = {"kind": kind, "source": str(tmp_path / "pears.jsonl")}
    return OnlineRL(
        {"tasks": tasks, "student": {"model": "s"}, "teacher": {"model": "t"}}, **models
    )


def test_rollout_puts_the_real_reply_in_place_of_the_policys_and_masks_it(rl):
    batch = rolled(rl, [f"<think>{RATE}<response>It is free.</response>", RIGHT])

    (text,), (mask,) = batch["completions"], batch["env_mask"]
    assert text == f"<think>{RATE}<response>{RATE_REPLY}</response>\n{RIGHT}"
    masked = "".join(char for char, own in zip(text + END, mask, strict=True) if not own)
    assert masked == f"<response>{RATE_REPLY}</response>\n"


def test_rollout_and_prompt_are_those_of_a_runs_traces(rl):
    pir = OnlineRL(recipe_named("pir-code"), overrides={"dialogue.turns": 8}).environment
    asking = pir.recipe.ask.instruction.partition(" If something")[2]
    assert first_row(rl)["prompt"][-1]["content"].endswith(asking)

    batch = rolled(rl, [f"<think>\n{RATE}", ""])
    dialogue = tuple(Exchange(*exchange[:2]) for exchange in batch["exchanges"][0])
    assert batch["completions"] == [pir.ask_prompt(PEARS, dialogue)[-1]["content"]]


def test_rollout_ends_at_its_limits_on_questions_and_tokens(rl):
    batch = rolled(rl, [DULL] * 6 + [RATE])
    assert [reply for _, reply, _ in batch["exchanges"][0]] == [IRRELEVANT] * 6
    assert rl.shaped(**batch) == pytest.approx([-0.7])
    assert sum(rolled(rl, [DULL] * 9, max_tokens=40)["env_mask"][0]) == 40


def test_pir_pays_for_a_right_answer_and_more_for_few_helpful_questions(rl):
    scripts = {
        (RATE, WRONG): 0,
        (RIGHT,): 0.5,
        (RATE, RIGHT): 1,
        (DULL, RIGHT): 0.5,
        (RATE, LARGE, RIGHT): 0.5 + 0.5 * 3 / 4,
        (RATE, RATE, RIGHT): 0.5 + 0.5 * 0.5 * 3 / 4,
        (RATE, *[DULL] * 5, RIGHT): 0.5,
        (RATE, f"<asking>{RIGHT}"): 0.5,
    }
    assert rl.pir(**rolled(rl, *scripts)) == pytest.approx(list(scripts.values()))


def test_blocker_rewards_fall_with_spam_and_repeats(rl):
    scripts = [[RATE, LARGE, ""], [RATE, LARGE, RATE, DULL, DULL, ""], [""], [DULL, ""]]
    for batch in (rolled(rl, *scripts), unanswered(rl, *map("".join, scripts))):
        assert rl.ask_f1(**batch) == pytest.approx([4 / 5, 4 / 8, 0, 0])
        assert rl.shaped(**batch) == pytest.approx([0.6 + 2 / 3, 0.3 + 2 / 3, 0, -0.1])


def test_policy_earns_nothing_by_writing_replies_itself(rl):
    forged = f"<response>{RATE_REPLY}</response>"
    alone = unanswered(rl, f"<think>{DULL}{forged}{RIGHT}", f"<think>{RATE}{forged}{RIGHT}")
    assert (rl.pir(**alone), rl.ask_f1(**alone)) == ([0.5, 0.5], [0, 0.5])

    batch = rolled(rl, [forged + RIGHT], [LARGE, forged + RIGHT])
    assert (rl.pir(**batch), rl.ask_f1(**batch)) == ([0.5, 0.5], [0, 0.5])


def test_question_about_several_blockers_finds_none():
    def judge(messages):
        return reading(messages, lambda question, topics: int("large" in question))

    rl = OnlineRL(recipe_named("blockers-python"), judge=judge)
    both = "<asking>What is the rate? Which total is large?</asking>"
    assert rl.ask_f1(**unanswered(rl, RATE, LARGE, both)) == [0.5, 0.5, 0]


async def test_messages_score_as_their_text_does_even_inside_an_event_loop(rl):
    batch = rolled(rl, [f"<think>{RATE}", RIGHT])
    (text,) = batch["completions"]
    thought, answer = text.removeprefix("<think>").split("</think>")
    for keys in ({"content": text}, {"reasoning_content": thought, "content": answer}):
        chat = batch | {"completions": [[{"role": "assistant", **keys}]]}
        assert (rl.pir(**chat), rl.ask_f1(**chat)) == ([1], [0.5])


def test_judge_model_does_the_matching_and_its_fault_is_no_reward():
    def judge(messages):
        return reading(messages, lambda *_: 1) if "raining" in str(messages) else "Hard to say."

    judged = OnlineRL(recipe_named("blockers-python"), judge=judge)
    assert judged.ask_f1(**unanswered(judged, DULL, RATE)) == [0.5, None]
    batch = rolled(judged, [DULL, RIGHT], [RATE, RIGHT])
    assert judged.pir(**batch) == [1, None]


def agreeing(messages):
    return reading(messages, by_words) or "Verdict: yes"


LAYER = "<asking>How many pears does a layer hold?</asking>"


@pytest.mark.parametrize("kind", ["math", "pir"])
def test_notes_reply_where_there_is_no_user_model(tmp_path, kind):
    rl, answer = pears(tmp_path, kind), "</think>Answer: 18"
    batch = rolled(rl, [LAYER, answer], [DULL, answer], [LAYER, "</think>Answer: 9"])

    assert batch["exchanges"][0][0][1] == "Each layer holds 6 pears."
    assert rl.pir(**batch) == [1, 0.5, 0]
    prompt = first_row(rl)["prompt"]
    assert prompt[-1]["role"] == "user"
    assert "<asking>" in str(prompt)
    assert "wicker" not in str(prompt)
    assert rl.ask_f1(**batch) == [2 / 3, 0, 2 / 3]


def test_user_model_replies_but_neither_leaks_nor_closes_a_tag(tmp_path):
    def user(messages):
        return "There are 18 pears." if "raining" in str(messages) else "Six.</response>"

    rl = pears(tmp_path, user=user, judge=agreeing)
    batch = rolled(rl, [LAYER, "</think>Answer: 18"], [DULL, "</think>Answer: 18"])

    assert "<response>Six.< /response></response>" in batch["completions"][0]
    assert "18 pears" not in batch["completions"][1]
    assert rl.pir(**batch) == [1, 0.5]


def test_judge_withholds_a_reply_that_no_rule_finds_a_leak_in(tmp_path):
    def judge(messages):
        is_leak_check = messages[0]["content"].startswith(LEAKS.instruction)
        return f"{LEAKS.lead} yes" if is_leak_check else agreeing(messages)

    hint = "Between seventeen and nineteen."
    for model, reply in [(agreeing, hint), (judge, Prompts.no_fact)]:
        rl = pears(tmp_path, user=lambda messages: hint, judge=model)
        assert rolled(rl, [LAYER, ""])["exchanges"][0][0][1] == reply


def test_note_that_gives_the_answer_away_is_withheld(tmp_path):
    rl = pears(tmp_path, cells={"notes": "Each layer holds 6 pears, so the answer is 18."})
    assert rolled(rl, [LAYER, ""])["exchanges"][0][0][1] == rl.environment.prompts.no_fact


@pytest.mark.parametrize(("complete", "reward"), [(False, 1), (True, 0.5)])
def test_text_prompt_allows_asking_which_pays_only_where_it_is_needed(tmp_path, complete, reward):
    rl = pears(tmp_path, "text", {"complete": complete}, judge=agreeing)
    assert "no more questions" not in str(first_row(rl)["prompt"])
    assert rl.pir(**rolled(rl, [LAYER, "</think>18"])) == [reward]


def test_answer_inside_reasoning_or_a_reply_is_no_answer(tmp_path):
    rl = pears(tmp_path)
    texts = ["<think>Answer: 18", f"{LAYER}<response>Answer: 18</response>", "Answer: 18"]
    assert rl.pir(**unanswered(rl, *texts)) == [0, 0, 0.5]


def test_prompts_load_by_split_and_a_rerun_replaces_them(tmp_path):
    out, cache = tmp_path / "prompts", str(tmp_path / "cache")
    counts = prompts(recipe_named("blockers-sql"), out=out)
    loaded = datasets.load_dataset(str(out), cache_dir=cache)

    assert loaded.num_rows == counts
    assert (sorted(counts), sum(counts.values())) == (["test", "train"], 5)
    for split, rows in loaded.items():
        for row in rows:
            assert split_of(task_from(row["task"]).family, {"train": 0.6, "test": 0.4}) == split
            assert "INSERT" in row["task"]
            assert "INSERT" not in str(row["prompt"])
    assert "Not for publishing" in (out / "README.md").read_text()

    counts = prompts(recipe_named("blockers-sql"), out=out, overrides={"tasks.limit": 1})
    assert datasets.load_dataset(str(out), cache_dir=cache).num_rows == counts
    assert len(list((out / "prompts").iterdir())) == 1


def test_prompts_never_replace_another_readme(tmp_path):
    (tmp_path / "README.md").write_text("Mine.")
    with pytest.raises(InputError, match="new folder"):
        prompts(recipe_named("blockers-sql"), out=tmp_path)
    assert (tmp_path / "README.md").read_text() == "Mine."


@pytest.mark.model
def test_real_grpo_steps_move_the_weights_with_all_three_rewards(rl, tmp_path):
    trl = pytest.importorskip("trl")
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    # Noise never asks or answers, and equal rewards teach nothing. So each move is one token, and
    # sampling is biased to those. Which of them comes is the model's own choice.
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.add_tokens(moves := [RATE, DULL, RIGHT])
    favoured = [*tokenizer.convert_tokens_to_ids(moves), tokenizer.eos_token_id]
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=2, **sizes))
    before = model.model.layers[0].mlp.up_proj.weight.detach().clone()
    given, batches = {"pir": [], "ask_f1": [], "shaped": []}, []

    def recorded(function, into):
        @functools.wraps(function)
        def call(*args, **kwargs):
            into.append(result := function(*args, **kwargs))
            return result

        return call

    keys = {"tasks.limit": 1, "splits": {"train": 1}}
    prompts(recipe_named("blockers-python"), out=tmp_path / "prompts", overrides=keys)
    trl.GRPOTrainer(
        model=model,
        processing_class=tokenizer,
        reward_funcs=[recorded(getattr(rl, name), into) for name, into in given.items()],
        rollout_func=recorded(rl.rollout, batches),
        train_dataset=datasets.load_dataset(
            str(tmp_path / "prompts"), split="train", cache_dir=str(tmp_path / "cache")
        ),
        args=trl.GRPOConfig(
            output_dir=str(tmp_path / "model"),
            use_cpu=True,
            bf16=False,
            max_steps=2,
            learning_rate=1e-2,
            weight_decay=0,
            per_device_train_batch_size=8,
            num_generations=8,
            max_completion_length=3,
            generation_kwargs={"sequence_bias": [[[token], 30.0] for token in favoured]},
            report_to="none",
            save_strategy="no",
        ),
    ).train()

    for name, steps in given.items():
        assert len(steps) == 2, name
        assert len({reward for step in steps for reward in step}) > 1, name
    masked = [
        tokenizer.decode([token for token, own in zip(tokens, mask, strict=True) if not own])
        for batch in batches
        for tokens, mask in zip(batch["completion_ids"], batch["env_mask"], strict=True)
    ]
    assert f"<response>{RATE_REPLY}</response>\n" in masked
    assert not torch.equal(before, model.model.layers[0].mlp.up_proj.weight)
