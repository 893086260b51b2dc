"""Each stage as one of TRL's trainers."""

import copy
import gc
import math
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
from accelerate import PartialState

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.core.seeds import stable_hash
from odqs.recipe import Recipe, Role
from odqs.rendering import render, render_completion
from odqs.storage.adapters import TRAINING_FILE, read_adapter
from odqs.storage.folder import Folder
from odqs_pipelines.jobs.export.rows import SIDES
from odqs_pipelines.jobs.train.grpo import check_calls_tools, grpo_defaults, train_grpo
from odqs_pipelines.jobs.train.prefixes import can_share, grouped, share_prefixes
from odqs_pipelines.jobs.train.record import WEIGHT, WORK, Stage, Training, go_on
from odqs_workers.engines.checkpoints import load_checkpoint, load_tokenizer
from odqs_workers.engines.hardware import check_gpu_driver, cpu_dtype

# The paper's settings, besides those of `Train`.
_LORA = {"r": 16, "lora_alpha": 32, "lora_dropout": 0.05, "target_modules": "all-linear"}
_STAGES: dict[str, tuple[Any, Any, dict[str, Any]]] = {
    "sft": (trl.SFTTrainer, trl.SFTConfig, {"learning_rate": 1e-4}),
    "dpo": (
        trl.DPOTrainer,
        trl.DPOConfig,
        {"learning_rate": 1e-5, "beta": 0.2, "precompute_ref_log_probs": True},
    ),
    "grpo": (trl.GRPOTrainer, trl.GRPOConfig, {"learning_rate": 1e-5}),
}
_ROWS_AT_ONCE = 4
_TRLS_SEED = 42
# The column with a hash of a row's tools and its task, by which rows are batched on a CPU.
GROUP = "group"


def run_stages(training: Training, recipe: Recipe, data: Folder, out: Folder) -> Training:
    """Train the remaining stages. Under a launcher all processes run this, and one writes."""
    processes = PartialState(cpu=not torch.accelerator.is_available())
    student, names = recipe.student, [n for n in _STAGES if n in training.settings.stages]

    def config_of(name: str) -> Any:
        return _config(name, training, recipe, Path(out.path, WORK, name))

    # Mistakes are to show now, and not after hours of the other stages.
    for name in names:
        config_of(name)
    if training.online:
        check_calls_tools(_loaded_by(load_tokenizer, training.model, student), training.model)
    lora = _built(
        peft.LoraConfig, "lora", _LORA | {"task_type": "CAUSAL_LM"} | training.settings.lora
    )

    def record(**changes: Any) -> Training:
        changed = training.model_copy(update=changes)
        if processes.is_main_process:
            # A stage's own adapter can be evaluated too, so it also says what it has seen.
            for folder in ("", *(f"{name}/" for name in changed.stages)):
                out.write(folder + TRAINING_FILE, changed.model_dump_json(indent=2).encode())
        processes.wait_for_everyone()
        return changed

    training, start = record(), student.adapter
    for name in names:
        if name not in training.stages:
            # Made anew, since making one resets accelerate, to which a stage's precision sticks.
            config, cache = config_of(name), Path(out.path, WORK, "data", name)
            model, tokenizer = _loaded(training.model, student, start, lora, config.seed)
            files = {
                s: [f"{data.path}/{n}" for n in shards] for s, shards in training.data[name].items()
            }
            if name == "grpo" and training.online:
                with processes.main_process_first():
                    rows = datasets.DatasetDict.from_parquet(files, cache_dir=str(cache))
                stage = train_grpo(recipe, training.online, config, model, tokenizer, rows)
            else:
                with processes.main_process_first():
                    rows = _as_text(files, tokenizer, cache)
                stage = _train(name, config, model, tokenizer, rows)
            if processes.is_main_process:
                model.save_pretrained(str(Path(out.path, name)), selected_adapters=["default"])
            training = record(stages=training.stages | {name: stage})
            del model
            gc.collect()
            torch.cuda.empty_cache()
        start = str(Path(out.path, name))

    if processes.is_main_process and start:
        read_adapter(start).unpack(out.path)
        shutil.rmtree(Path(out.path, WORK), ignore_errors=True)
    return record(finished=True)


def _config(name: str, training: Training, recipe: Recipe, folder: Path) -> Any:
    _, kind, paper = _STAGES[name]
    settings, gpu = training.settings, torch.cuda.is_available()
    validates = "validation" in training.data.get(name, {})
    devices = PartialState().num_processes
    given: dict[str, Any] = getattr(settings, name) or {}
    share, left_over = divmod(settings.batch_size, devices)
    most = 1 if name == "dpo" and settings.weigh_by else _ROWS_AT_ONCE
    at_once = given.get("per_device_train_batch_size", math.gcd(share, most))
    if left_over or share % at_once:
        raise InputError(
            f"train.batch_size: {settings.batch_size} rows cannot be dealt evenly to {devices} "
            f"device(s), {at_once} at a time. Use a multiple of {devices * at_once}."
        )
    if not torch.accelerator.is_available():
        if not given.get("use_cpu"):
            check_gpu_driver(f"To train on the CPU, set train.{name}.use_cpu to true.")
        log.warning("%s: no GPU was found, so this trains on the CPU, which is slow.", name)
    ours = {
        "output_dir": str(folder),
        "num_train_epochs": settings.epochs,
        "per_device_train_batch_size": at_once,
        "per_device_eval_batch_size": at_once,
        "gradient_accumulation_steps": share // at_once,
        "use_cpu": not torch.accelerator.is_available(),
        "bf16": torch.cuda.is_bf16_supported() if gpu else cpu_dtype() == "bfloat16",
        "gradient_checkpointing": gpu,
        "ddp_find_unused_parameters": False,
        "report_to": "none",
        "seed": _TRLS_SEED if settings.seed is None else settings.seed,
        "save_steps": 0.1,  # of all steps
        "save_total_limit": 2,
        "eval_strategy": "steps" if validates else "no",
        "eval_steps": 0.1,
        "load_best_model_at_end": validates,
    }
    # TRL's own limit on a row's length would drop the late turns.
    ours |= grpo_defaults(recipe) if name == "grpo" else {"max_length": None}
    if name == "dpo" and settings.weigh_by:
        if at_once != 1:
            raise InputError(
                "train.weigh_by takes one pair at a time. Remove the batch size from train.dpo."
            )
        given = given | {"per_device_eval_batch_size": 1, "remove_unused_columns": False}
    config = _built(kind, name, ours | paper | given)
    # One process takes one GPU. Left alone it would take all that it sees, which DPO refuses.
    config._n_gpu = min(config.n_gpu, 1)
    return config


def _built(kind: Any, key: str, arguments: dict[str, Any]) -> Any:
    try:
        return kind(**arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"train.{key}: {error}. See {kind.__name__}.") from None


def _loaded_by(load: Callable[..., Any], name: str, student: Role, **arguments: Any) -> Any:
    given = student.engine_args if name == student.model else {}
    shared = {key: given[key] for key in ("revision", "trust_remote_code") if key in given}
    try:
        return load(name, **arguments, **shared)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load {name}: {error}") from None


def _loaded(name: str, student: Role, adapter: str | None, lora: Any, seed: int) -> tuple[Any, Any]:
    dtype = "auto" if torch.cuda.is_available() else cpu_dtype()
    model, tokenizer = _loaded_by(load_checkpoint, name, student, dtype=dtype)
    if adapter is None:
        transformers.set_seed(seed)
        return peft.get_peft_model(model, _for_text(lora, model)), tokenizer
    with tempfile.TemporaryDirectory() as files:
        unpacked = read_adapter(adapter).unpack(files)
        return peft.PeftModel.from_pretrained(model, unpacked, is_trainable=True), tokenizer


def _for_text(lora: Any, model: Any) -> Any:
    """Keep LoRA off the layers for images and sound, which no row reaches and vLLM may refuse."""
    if lora.exclude_modules or model.config.get_text_config() is model.config:
        return lora
    text = (model.get_decoder(), model.get_output_embeddings())
    names = "|".join(re.escape(name) for name, module in model.named_modules() if module in text)
    narrowed = copy.copy(lora)
    narrowed.exclude_modules = rf"(?!({names})(\.|$)).*"
    return narrowed


def _as_text(files: dict[str, list[str]], tokenizer: Any, cache: Path) -> Any:
    """Render prompts as the engines do. For some models, TRL's own rendering differs."""
    # TRL's tokenizing puts back the opening token that a template has already written.
    added = tokenizer.bos_token if tokenizer.bos_token_id in tokenizer("").input_ids else ""

    def rendered(row: dict[str, Any]) -> dict[str, Any]:
        chat, tools = row["prompt"], row.get("tools", ())
        sides = {s: render_completion(tokenizer, chat, row[s][0], tools) for s in SIDES if s in row}
        group = {GROUP: [str(stable_hash(str(tools))), row["task_id"]]} if "tools" in row else {}
        prompt = render(tokenizer, chat, False, tools).removeprefix(added)
        return {"prompt": prompt, **sides, **group}

    # All processes read one copy, beside which TRL caches the reference's probabilities.
    if PartialState().is_main_process:
        rows = datasets.DatasetDict.from_parquet(files, cache_dir=str(cache / "raw"))
        columns = [name for name in rows["train"].column_names if name != WEIGHT]
        # A column that kept its type would take a call's text for JSON.
        types = {n: datasets.Value("string") for n in columns if n in ("prompt", *SIDES)}
        types |= {WEIGHT: datasets.Value("float64")} if WEIGHT in rows["train"].features else {}
        types |= {GROUP: datasets.List(datasets.Value("string"))} if "tools" in columns else {}
        texts = rows.map(rendered, remove_columns=columns, features=datasets.Features(types))
        texts.save_to_disk(str(cache / "text"))
    return datasets.load_from_disk(str(cache / "text"))


def _train(name: str, config: Any, model: Any, tokenizer: Any, rows: Any) -> Stage:
    def fits(row: dict[str, str]) -> bool:
        whole = [row["prompt"] + row[side] for side in SIDES if side in row]
        return bool(max(map(len, tokenizer(whole).input_ids)) < config.max_length)

    offered = len(rows["train"])
    rows = rows.filter(fits) if config.max_length else rows
    if not (kept := len(rows["train"])):
        raise InputError(f"train.{name}.max_length: every row is longer. Raise it, or remove it.")
    if kept < offered:
        log.warning(
            "%d of %d %s rows are over max_length, and left out.", offered - kept, offered, name
        )

    if can_share(model):
        share_prefixes(model)
        if GROUP in rows["train"].column_names and config.train_sampling_strategy == "random":
            keys = [f"{key} {stable_hash(config.seed, task)}" for key, task in rows["train"][GROUP]]
            # The order must outlast a resume, which may take fewer rows at a time.
            step = config.per_device_train_batch_size * config.gradient_accumulation_steps
            order = grouped(keys, math.gcd(step, _ROWS_AT_ONCE), config.seed)
            rows["train"] = rows["train"].select(order)
            config.train_sampling_strategy = "sequential"

    kind = WeightedDPOTrainer if WEIGHT in rows["train"].column_names else _STAGES[name][0]
    trainer = kind(
        model,
        args=config,
        processing_class=tokenizer,
        train_dataset=rows["train"],
        eval_dataset=rows.get("validation"),
    )
    if "ref" in model.peft_config:
        # Its probabilities are computed by now. A checkpoint that held it would be resumed from
        # the reference alone, with the trained weights silently lost.
        if not config.precompute_ref_log_probs:
            raise InputError("train.dpo.precompute_ref_log_probs: resuming needs it. Remove it.")
        model.delete_adapter("ref")
    result = go_on(name, trainer)
    return Stage(
        rows=kept, too_long=offered - kept, steps=result.global_step, loss=result.training_loss
    )


class WeightedDPOTrainer(trl.DPOTrainer):  # type: ignore[misc]
    """DPO in which each pair counts by its soft label.

    TRL gives only a batch's mean loss, so each batch must be one pair.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        collate, weights = self.data_collator, self.train_dataset[WEIGHT]  # type: ignore[has-type]
        if not (mean := sum(weights) / len(weights)):
            raise InputError("train.weigh_by: no pair weighs anything. Remove the key.")

        def with_weight(rows: Sequence[dict[str, Any]]) -> Any:
            return collate(rows) | {WEIGHT: torch.tensor([row[WEIGHT] / mean for row in rows])}

        self.data_collator = with_weight

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        (weight,) = inputs[WEIGHT]
        pair = {name: value for name, value in inputs.items() if name != WEIGHT}
        loss = super().compute_loss(model, pair, *args, **kwargs)
        return (weight * loss[0], *loss[1:]) if isinstance(loss, tuple) else weight * loss
