"""Does GRPO raise a small model's Ask-F1 on held-out tasks? `python -m benchmarks.grpo FOLDER`

A task is an order with four fields, of which one has no value. The held-out tasks have fields
that no training task has. The model cannot call tools, so it gets a short chat template with them,
and a warm start that teaches only their form: it asks about fields at random. `odqs train` goes on
from there. Each step is kept in the folder, so the same command resumes.

On one core, MALLOC_MMAP_THRESHOLD_=2000000000 MALLOC_TRIM_THRESHOLD_=4000000000 speeds it up.
"""

import argparse
import json
import random
import re
from collections.abc import Iterator, Sequence
from operator import sub
from pathlib import Path
from statistics import fmean
from typing import Any

import datasets
import peft
import torch
import transformers
import trl

from odqs.core.statistics import mean
from odqs.core.tools import Toolbox
from odqs.environments.blockers import IRRELEVANT
from odqs.rl.columns import agent_rows
from odqs_pipelines import OnlineRL, train
from odqs_pipelines.inputs import find_recipe, read_inputs
from odqs_workers.engines.checkpoints import load_checkpoint
from odqs_workers.engines.hardware import cpu_dtype

_FIELDS = {
    "train": """colour:red size:large price:$40 weight:2kg date:Monday city:Oslo brand:Acme
        quantity:12 material:oak length:3m flavour:lemon room:B12 phone:555-0101 language:French
        speed:fast shape:round floor:third title:Manager budget:$900 style:modern height:80cm
        country:Peru airline:Delta sauce:pesto font:Arial team:sales fabric:linen genre:jazz
        platform:Linux season:winter""",
    "test": """width:60cm deadline:Friday street:Elm voltage:230V topping:olives currency:euro
        pattern:striped driver:Maria venue:library discount:10% scent:rose duration:2h
        wood:pine carrier:DHL theme:pirates""",
}
_VALUES = {side: dict(f.split(":") for f in text.split()) for side, text in _FIELDS.items()}
_GAPS = ("unknown", "not given", "to be decided", "missing")
_TASKS = {"train": 400, "test": 80}
_WARM_DIALOGUES = 96

# A call is written as name(argument: text), which takes a third of the tokens of JSON.
_CHAT_TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools:{% for tool in tools %} {{ tool.function.name }}(
{{- tool.function.parameters.required[0] }}: ...){% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.role == "assistant" %}{% generation %}{{ message.content }}
{%- for call in message.tool_calls or [] %}{{ call.function.name }}(
{%- for name, text in call.function.arguments.items() %}{{ name }}: {{ text }}{% endfor %})
{%- endfor %}<|im_end|>{% endgeneration %}{% else %}{{ message.content }}<|im_end|>{% endif %}

{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
_RESPONSE_TEMPLATE = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "tool_calls": {
            "open_pattern": r"(?P<name>ask_human|submit)\(",
            "close": ")",
            "repeats": True,
            "content": "kv-lines",
            "transform": {
                "type": "function",
                "function": {"name": "{name}", "arguments": "{content}"},
            },
        },
        "content": {"close": "<|im_end|>", "content": "text"},
    },
}
_DTYPE = cpu_dtype()
_PRECISION = {"bf16": _DTYPE == "bfloat16"}
_SAMPLING = {"max_completion_length": 80, "per_device_train_batch_size": 16}
# Adapters on more than the upper layers' attention would take much longer on a CPU.
_LORA = {"r": 16, "lora_alpha": 32, "target_modules": ["q_proj", "k_proj", "v_proj", "o_proj"]}
_LORA |= {"layers_to_transform": list(range(10, 30))}
_ON_CPU = {"use_cpu": True, "gradient_checkpointing": False, "report_to": "none"} | _PRECISION


def match(question: str, facts: Sequence[str]) -> int | None:
    """The question must name the field that has no value, and no other field."""
    named = {*re.findall(r"[a-z]+", question.lower())} & {*_VALUES["train"], *_VALUES["test"]}
    return 0 if named == {facts[0].split()[1]} else None


def _rows(side: str) -> Iterator[dict[str, Any]]:
    rng, values = random.Random(side), _VALUES[side]
    for _ in range(_TASKS[side]):
        gap = rng.choice(fields := rng.sample(sorted(values), 4))
        lines = (f"{f}: {rng.choice(_GAPS) if f == gap else values[f]}" for f in fields)
        blocker = {"description": f"No {gap}.", "resolution": f"The {gap} is {values[gap]}."}
        yield {"question": "\n".join(["Place this order.", *lines]), "blockers": [blocker]}


def _recipe(folder: Path, side: str, steps: int = 1) -> Path:
    (folder / f"{side}.jsonl").write_text("\n".join(map(json.dumps, _rows(side))))
    grpo = {"max_steps": steps, "learning_rate": 5e-4, "lr_scheduler_type": "constant"}
    grpo |= _SAMPLING | {"num_generations": 4, "max_tool_calling_iterations": 2}
    recipe = {
        "tasks": {"kind": "blockers", "source": f"{side}.jsonl"},
        "student": {"model": str(folder / "warm")},
        "dialogue": {"tools": True, "turns": 2},
        "ask": {"instruction": "Ask about what you need, then submit."},
        "reply": {"matcher": "benchmarks.grpo:match"},
        "splits": {side: 1},
        "train": {"stages": "grpo", "batch_size": 16, "lora": _LORA, "grpo": grpo},
    }
    (path := folder / f"{side}.yaml").write_text(json.dumps(recipe))
    return path


def _prompts(recipe: Path) -> list[dict[str, Any]]:
    inputs = read_inputs(find_recipe(recipe))
    return list(map(agent_rows(inputs.environment), inputs.tasks))


def _untrained(name: str) -> tuple[Any, Any]:
    model, tokenizer = load_checkpoint(name, dtype=_DTYPE)
    tokenizer.chat_template, tokenizer.response_template = _CHAT_TEMPLATE, _RESPONSE_TEMPLATE
    return model, tokenizer


def _blind_dialogue(row: dict[str, Any], rng: random.Random) -> dict[str, Any]:
    """One or two questions about fields at random, whatever the task and the replies say."""
    task, messages = json.loads(row["task"]), list(row["prompt"])
    fact = task["_task"]["facts"][0]["text"]

    def call(name: str, result: str, **arguments: str) -> None:
        made = {"type": "function", "function": {"name": name, "arguments": arguments}}
        messages.append({"role": "assistant", "content": "", "tool_calls": [made]})
        messages.append({"role": "tool", "content": result})

    for field in rng.sample(re.findall(r"(?m)^(\w+):", task["question"]), rng.choice((1, 2))):
        question = f"What is the {field}?"
        reply = IRRELEVANT if match(question, [fact]) is None else fact
        call("ask_human", reply, question=question)
    call("submit", "Submitted. The task is over.", answer="Ordered.")
    return {"messages": [*messages, {"role": "assistant", "content": "Done."}]}


def _warm_start(name: str, folder: Path) -> None:
    (model, tokenizer), rng = _untrained(name), random.Random(0)
    tools = json.dumps(Toolbox(lambda state: ()).schemas())
    rows = _prompts(_recipe(folder, "train"))[:_WARM_DIALOGUES]
    dialogues = [_blind_dialogue(row, rng) | {"tools": tools} for row in rows]
    settings = {"num_train_epochs": 1, "learning_rate": 3e-3, "save_strategy": "no"} | _ON_CPU
    settings |= {"per_device_train_batch_size": 4}
    transformers.set_seed(0)
    trainer = trl.SFTTrainer(
        model,
        args=trl.SFTConfig(str(folder / "work"), assistant_only_loss=True, **settings),
        processing_class=tokenizer,
        train_dataset=datasets.Dataset.from_list(dialogues, on_mixed_types="use_json"),
        peft_config=peft.LoraConfig(**_LORA),
    )
    trainer.train()
    tokenizer.save_pretrained(folder / "work")
    trainer.model.merge_and_unload().save_pretrained(folder / "work")
    (folder / "work").rename(folder / "warm")


class _Player(trl.GRPOTrainer):  # type: ignore[misc]
    """Plays and scores, without the forward pass for a loss that nobody reads."""

    def compute_loss(self, *_: Any, **__: Any) -> Any:
        return torch.zeros(())


def _played(model: Any, tokenizer: Any, folder: Path) -> list[dict[str, Any]]:
    """One rollout of each held-out task, at temperature 1, in the loop that trains."""
    recipe, played = _recipe(folder, "test"), list[dict[str, Any]]()
    rl, rows = OnlineRL(recipe), datasets.Dataset.from_list(_prompts(recipe))

    def recorded(**columns: Any) -> list[float | None]:
        scores = rl.ask_f1(**columns)
        episodes = (tools.episode for tools in columns["environments"])
        for score, episode, said in zip(scores, episodes, columns["completions"], strict=True):
            hits = [bool(exchange.facts) for exchange in episode.dialogue]
            counts = {"asked": episode.asked, "first": any(hits[:1]), "found": any(hits)}
            played.append({"task": episode.task.id, "ask_f1": score, **counts, "said": said})
        return scores

    batches = {"per_device_eval_batch_size": 40, "num_generations_eval": 1}
    settings = _SAMPLING | _ON_CPU | batches | {"max_tool_calling_iterations": 3}
    _Player(
        model,
        reward_funcs=recorded,
        args=trl.GRPOConfig(str(folder / "work"), **settings),
        processing_class=tokenizer,
        train_dataset=rows,
        environment_factory=rl.environment_factory,
    ).evaluate(rows)
    return sorted(played, key=lambda episode: str(episode["task"]))


def measure(name: str, folder: Path, steps: int) -> Iterator[str]:
    """The lines of a table, with 95% intervals over tasks."""

    def trained() -> tuple[Any, Any]:
        train(_recipe(folder, "train", steps), out=folder / "adapter")
        model, tokenizer = load_checkpoint(str(folder / "warm"), dtype=_DTYPE)
        return peft.PeftModel.from_pretrained(model, folder / "adapter"), tokenizer

    def shown(values: Sequence[float], least: float = 0) -> str:
        found = mean(values, least=least, most=1)
        return f"{found.value:.2f} ({found.low:.2f} to {found.high:.2f})"

    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "warm").exists():
        _warm_start(name, folder)
    arms = {
        "Untrained": lambda: _untrained(name),
        "Warm start": lambda: load_checkpoint(str(folder / "warm"), dtype=_DTYPE),
        "Warm start and GRPO": trained,
    }
    yield "| Model | Ask-F1 | Lead over the row above | First question finds it | Questions |"
    yield "|---|---|---|---|---|"
    before: list[float] = []
    for arm, load in arms.items():
        if not (path := folder / f"{arm}.json").exists():
            path.write_text(json.dumps(_played(*load(), folder)))
        played = json.loads(path.read_text())
        scores, first, asked = ([e[key] for e in played] for key in ("ask_f1", "first", "asked"))
        lead = shown(list(map(sub, scores, before)), -1) if before else ""
        yield f"| {arm} | {shown(scores)} | {lead} | {shown(first)} | {fmean(asked):.2f} |"
        before = scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=20)
    given = parser.parse_args()
    print("\n".join(measure(given.model, given.folder.resolve(), given.steps)))
