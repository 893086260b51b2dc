"""GRPO as a stage of `odqs train`, through TRL's own tool loop on a tiny random model."""

import json
import re

import pytest
from aiohttp import web

from benchmarks.judge import reading
from odqs import InputError
from odqs.core.errors import BudgetSpent
from odqs.rl import Rewards
from odqs.rl.rollouts import environment_factories
from odqs.storage.adapters import trained_on
from odqs.tasks import split_of
from odqs_pipelines import train
from odqs_pipelines.inputs import find_recipe, read_inputs
from tests.agents import agent_run
from tests.checkpoints import tokenizer_like
from tests.pipelines.jobs.test_train import furthest
from tests.rl.test_agent import GOOD
from tests.rl.test_agent import played as called
from tests.servers import Faulty, error
from tests.stage import Scripted, played, stored_run

pytestmark = pytest.mark.model

MOVES = [
    "Done.",
    *(
        f"<tool_call>\n{json.dumps({'name': name, 'arguments': {key: text}})}\n</tool_call>"
        for name, key, text in [
            ("run_sql", "query", "SELECT 41 + 1"),
            ("ask_human", "question", "What do the values mean?"),
            ("ask_human", "question", "Is it raining?"),
            ("submit", "answer", "SELECT COUNT(*) FROM orders WHERE status = 'S3'"),
        ]
    ),
]


class Judge(Scripted):
    def __init__(self, setup):
        super().__init__(
            lambda request, i: "Hm.", choose=lambda asked, facts: 0 if "mean" in asked else None
        )

    async def check(self):
        pass


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Noise never calls a tool. So each move is one token, and sampling is biased to those."""
    import transformers

    folder, tokenizer = tmp_path_factory.mktemp("caller"), tokenizer_like("qwen2_5")
    tokenizer.eos_token = "<|im_end|>"
    tokenizer.add_tokens(MOVES)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), num_attention_heads=1, max_position_embeddings=4096, **sizes
    )
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    moves = tokenizer.convert_tokens_to_ids(MOVES)
    bias = [pair for m in moves for pair in ([[m], 30.0], [[m, tokenizer.eos_token_id], 60.0])]
    grpo = {"max_steps": 2, "num_generations": 4, "max_tool_calling_iterations": 2, "bf16": False}
    grpo |= {"learning_rate": 1e-2, "generation_kwargs": {"sequence_bias": bias}}
    return {
        "student.model": str(folder),
        "judge": {"model": "judge", "engine": f"{__name__}:Judge"},
        "train": {"stages": "grpo", "batch_size": 4, "grpo": grpo},
    }


def test_recipe_alone_trains_on_real_replies_and_on_no_tool_result(keys, tmp_path, monkeypatch):
    import trl

    masked, step = [], trl.GRPOTrainer.compute_loss

    def watched(self, model, inputs, *args, **kwargs):
        kept = inputs["completion_mask"].bool() & ~inputs["tool_mask"].bool()
        masked.append(self.processing_class.decode(inputs["completion_ids"][kept]))
        return step(self, model, inputs, *args, **kwargs)

    monkeypatch.setattr(trl.GRPOTrainer, "compute_loss", watched)
    splits = {"train": 0.5, "validation": 0.2, "test": 0.3}
    training = train("agent-sql", out=tmp_path, overrides=keys | {"splits": splits})

    results = set(re.findall(r"(?s)<tool_response>\n(.*?)\n</tool_response>", "".join(masked)))
    tasks = list(read_inputs(find_recipe("agent-sql")).tasks)
    assert "41 + 1\n42" in results
    assert results & {t.facts[0].text for t in tasks}
    assert set(training.stages["grpo"].rewards) == {"ask_f1", "outcome"}
    assert trained_on(str(tmp_path)) == {
        t.family for t in tasks if split_of(t.family, splits) != "test"
    }
    with pytest.raises(InputError, match="GRPO's rewards changed"):
        train(
            "agent-sql",
            out=tmp_path,
            overrides=keys | {"splits": splits, "train.rewards": "shaped"},
        )


def test_run_with_no_pairs_trains_and_resumes_to_the_same_weights(keys, tmp_path, monkeypatch):
    import trl

    inputs = read_inputs(find_recipe("agent-sql", keys | {"train.grpo.beta": 0.1}))
    episodes = played(inputs, student=Scripted(lambda r, i: "SELECT 1"), judge=Judge(None))
    run = stored_run(tmp_path / "run", inputs.recipe, episodes)
    assert not (run / "dpo").exists()
    train(run, out=tmp_path / "whole")
    step = trl.GRPOTrainer.training_step

    def interrupted(self, *args, **kwargs):
        if self.state.global_step == 1:
            raise KeyboardInterrupt
        return step(self, *args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(trl.GRPOTrainer, "training_step", interrupted)
        train(run, out=tmp_path / "resumed")
    with pytest.raises(InputError, match="GRPO's respondents changed"):
        train(run, out=tmp_path / "resumed", overrides={"judge.model": "other"})
    first = tmp_path / "resumed/checkpoints/grpo/checkpoint-1"
    assert furthest(first, tmp_path / "whole") > 1e-4 < furthest(first, first / "ref")
    train(run, out=tmp_path / "resumed")
    assert furthest(tmp_path / "resumed", tmp_path / "whole") < 1e-6


@pytest.mark.slow
def test_grpo_goes_on_from_sft_and_dpo(keys, tmp_path):
    run = agent_run(tmp_path / "run", **keys, **{"train.stages": "grpo,sft,dpo", "train.epochs": 1})
    assert list(train(run, out=tmp_path / "a").stages) == ["sft", "dpo", "grpo"]
    assert furthest(tmp_path / "a", tmp_path / "a/grpo") == 0
    assert furthest(tmp_path / "a", tmp_path / "a/dpo") > 1e-4


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"train.stages": "sft,dpo"}, "is a recipe"),
        ({"train.stages": "sft,grpo"}, "no logged reply to imitate"),
        ({"train.rewards": "measure"}, "have no measure. Use ask_f1 or shaped or outcome"),
        ({"train.control": True}, "GRPO has none"),
        ({"train.grpo.bta": 1}, r"train\.grpo: .*bta"),
        ({"train.batch_size": 64}, "a step takes 16 tasks"),
    ],
)
def test_bad_settings_are_refused(keys, tmp_path, changed, message):
    with pytest.raises(InputError, match=message):
        train("agent-sql", out=tmp_path, overrides=keys | changed)


def test_model_that_cannot_call_tools_is_refused_before_any_stage(keys, tmp_path, tiny_model):
    with pytest.raises(InputError, match="tool calls TRL can write and read"):
        train("agent-sql", out=tmp_path, overrides=keys | {"student.model": tiny_model})
    assert not list(tmp_path.iterdir())


def asked_twice(recipe):
    """The rewards of two rollouts with a question each, to which the recipe's judge replies."""
    from odqs_pipelines.jobs.train.grpo import respondent_engines

    with respondent_engines(recipe) as engines:
        rl = Rewards(recipe, engines)
        tasks = list(read_inputs(recipe).tasks)[:2]
        rl.recipe = recipe
        rl.environment_factory = environment_factories(rl.respondent, tasks)
        return [rl.ask_f1(**called(rl, GOOD, task=task)[1])[0] for task in tasks]


def says(number, body):
    if "readings are 85" in str(body["messages"]):
        return error(400, "The content filter refused this.")
    chat = [message for message in body["messages"] if message["content"]]
    chat = chat[:-1] if chat[-1]["role"] == "assistant" else chat
    said = reading(chat, lambda question, topics: 0) or "Hm."
    choice = {"index": 0, "finish_reason": "stop", "message": {"content": said}}
    usage = {"prompt_tokens": 10**6, "completion_tokens": 1}
    return web.json_response({"choices": [choice], "usage": usage})


def test_server_takes_the_place_of_a_runs_own_engine(keys, tmp_path):
    judge = {"model": "j", "engine": "vllm", "engine_args": {"enforce_eager": True}}
    run, server = agent_run(tmp_path / "run", **keys | {"judge": judge}), Faulty(says)
    with server.running() as url:
        train(run, out=tmp_path / "a", overrides={"judge.base_url": url})
    assert "What do the values mean?" in str(server.bodies)
    assert "enforce_eager" not in str(server.bodies)


def test_judge_on_a_server_replies_within_the_budget():
    with Faulty(says).running() as url:
        judge = {"model": "j", "base_url": url, "prices": {"input": 1, "output": 1}}
        first, refused = asked_twice(find_recipe("agent-sql", {"judge": judge}))
        assert (first, refused) == (1, None)
        with pytest.raises(BudgetSpent):
            asked_twice(find_recipe("agent-sql", {"judge": judge, "stop.usd": 0.5}))


def test_judge_with_a_cache_is_asked_nothing_twice(tmp_path):
    with (server := Faulty(says)).running() as url:
        judge = {"model": "j", "base_url": url, "cache": str(tmp_path)}
        recipe, counts = find_recipe("agent-sql", {"judge": judge}), []
        for _ in range(2):
            assert asked_twice(recipe)[0] == 1
            counts.append(len(server.bodies) - sum(counts))
    # Only the check of the server and the refused request are sent again.
    assert counts[1] < counts[0]


def test_judge_that_has_no_server_is_loaded_here(tiny_model):
    judge = {"model": tiny_model, "engine": "vllm", "engine_args": {"enforce_eager": True}}
    assert set(asked_twice(find_recipe("agent-sql", {"judge": judge}))) <= {0, 1}
