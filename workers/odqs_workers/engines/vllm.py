"""vLLM's AsyncLLM, inside the actor."""

import math
import os
import tempfile
import uuid
from collections.abc import Sequence
from typing import Any

from odqs.core.engine import Request
from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.scoring.exact import LOOK_AHEAD
from odqs_workers.engines import EngineDead, Setup
from odqs_workers.engines.checkpoints import PROBE, check_adapter, load_checkpoint, merge_adapter
from odqs_workers.engines.hardware import check_gpu_driver, claim_cpus, fit_to_memory, one_at_a_time
from odqs_workers.engines.local import LocalEngine, NextTokens, Output
from odqs_workers.engines.sampled import TOP_TOKENS, entropy_of

# How much of its share of a GPU an engine may fill. The rest is for its CUDA context. On a whole
# GPU, vLLM's own default holds.
_GPU_MEMORY = 0.9


def engine_arguments(setup: Setup) -> dict[str, Any]:
    """The arguments for this hardware, under the recipe's own."""
    arguments: dict[str, Any] = {
        "model": setup.role.model,
        "enable_prefix_caching": True,
        "max_model_len": -1,  # as long as the memory allows
        "scheduling_policy": "priority",
        "logprobs_mode": "processed_logprobs",  # after temperature, as the exact score needs
        "disable_log_stats": True,
        "tokenizer_mode": "hf",  # Mistral's own tokenizer has no chat template to render
    }
    if setup.gpus:
        if setup.gpus < 1:
            arguments["gpu_memory_utilization"] = round(_GPU_MEMORY * setup.gpus, 3)
        if setup.gpus > 1:
            stages = setup.role.engine_args.get("pipeline_parallel_size", 1)
            arguments["tensor_parallel_size"] = int(setup.gpus) // stages
            # Inside an actor vLLM would start Ray workers of its own, which need more GPUs.
            arguments["distributed_executor_backend"] = "mp"
    else:
        dtype, cache_bytes = fit_to_memory(setup)
        arguments |= {
            "dtype": dtype,
            "enforce_eager": True,
            "block_size": 32,  # the default of 128 wastes most of the prefix cache
            "enable_chunked_prefill": False,  # with it, a seeded request crashes the CPU engine
            "kv_cache_memory_bytes": cache_bytes,
        }
    # On a CPU, vLLM's LoRA layers are many times slower than a model with the adapter merged in.
    if setup.adapter and (setup.gpus or setup.role.engine_args.get("enable_lora")):
        config = setup.adapter.config
        rank = max([config["r"], *(config.get("rank_pattern") or {}).values()])
        # vLLM takes only some ranks as its limit.
        arguments |= {"enable_lora": True, "max_lora_rank": max(8, 2 ** math.ceil(math.log2(rank)))}
    return arguments | setup.role.engine_args


def _saved_with_adapter(setup: Setup, keys: dict[str, Any], folder: str) -> dict[str, Any]:
    """Save the model with its adapter merged in, and give the arguments that load it."""
    shared = {key: keys[key] for key in ("dtype", "revision", "trust_remote_code") if key in keys}
    model, tokenizer = load_checkpoint(setup.role.model, **shared)
    merge_adapter(setup, model, tokenizer).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return {"model": folder}


class _StepCounter:
    """A stat logger for vLLM, which calls it after each step of the engine."""

    steps = 0

    def record(self, *_: object, **__: object) -> None:
        self.steps += 1

    def log(self) -> None: ...

    def log_engine_initialized(self) -> None: ...


class VllmEngine(LocalEngine):
    def __init__(self, setup: Setup) -> None:
        # vLLM reads these as it is imported.
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
        os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")  # a replica never spans nodes
        if setup.gpus:
            check_gpu_driver()
        else:
            os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
            # Keeps the model in the engine's process. A third one would spin on a core of its own.
            os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
            claim_cpus(setup)
        from vllm import AsyncEngineArgs
        from vllm.lora.request import LoRARequest
        from vllm.usage.usage_lib import UsageContext
        from vllm.v1.engine.async_llm import AsyncLLM

        # vLLM fits its batch limits to the GPU only if it is told its use, here a batch job.
        use = UsageContext.LLM_CLASS if setup.gpus else UsageContext.ENGINE_CONTEXT
        self._counter = _StepCounter()
        loggers: Any = [lambda *_: self._counter]
        self._lora, self._files = None, tempfile.TemporaryDirectory(prefix="odqs-adapter-")
        with one_at_a_time(setup):
            keys = engine_arguments(setup)
            if setup.adapter and keys.get("enable_lora"):
                self._lora = LoRARequest("adapter", 1, setup.adapter.unpack(self._files.name))
            elif setup.adapter:
                keys |= _saved_with_adapter(setup, keys, self._files.name)
            arguments = AsyncEngineArgs(**keys, use_tqdm_on_load=False)
            self._llm = AsyncLLM.from_engine_args(
                arguments, usage_context=use, stat_loggers=loggers
            )
        self._by_order = arguments.scheduling_policy == "priority"
        self._tempered = str(arguments.logprobs_mode).startswith("processed")
        config = self._llm.model_config
        whole = config.get_and_verify_max_len(-1)
        if arguments.max_model_len == -1 and config.max_model_len < whole:
            log.warning(
                "%s: memory holds a context of %d tokens, of the model's %d. An episode that "
                "outgrows it ends early. Give the model more memory, or set "
                "engine_args.max_model_len to accept a length.",
                setup.name,
                config.max_model_len,
                whole,
            )
        ends = config.try_get_generation_config().get("eos_token_id")
        super().__init__(setup, self._llm.get_tokenizer(), config.max_model_len, ends)

    @property
    def steps(self) -> int:
        return self._counter.steps

    async def check(self) -> None:
        if self._lora:
            try:
                await self._llm.add_lora(self._lora)
            except Exception as error:
                role = self._setup.role
                raise InputError(f"{role.adapter} does not fit {role.model}: {error}") from None
            check_adapter(self._setup, await self._probe(None), await self._probe(self._lora))
        await super().check()

    async def _probe(self, lora: Any) -> list[float]:
        tokens = self._tokenizer.encode(PROBE)[: self._context - 1]
        return (await self._logprobs(tokens, 1, Request((), 1.0, 1), lora))[0]

    async def generate(
        self, prompt: list[int], request: Request, max_tokens: int
    ) -> tuple[list[Output], int]:
        result = await self._run(
            prompt,
            request,
            self._lora,
            n=request.n,
            seed=request.seed,
            max_tokens=max_tokens,
            stop=[*request.stop, *["\n"] * bool(request.lead)] or None,
            logprobs=TOP_TOKENS if request.entropy else None,
        )
        # Entropy is the model's own, so the temperature is taken out of the logprobs again.
        scale = request.temperature if self._tempered and request.temperature else 1.0
        outputs = [
            Output(
                o.text,
                o.token_ids,
                o.finish_reason == "length",
                # It may also be None, a token's id, or the lead's newline.
                o.stop_reason if o.stop_reason in request.stop else "",
                [
                    entropy_of([p.logprob * scale for p in top.values() if p.rank <= TOP_TOKENS])
                    for top in o.logprobs or ()
                ],
            )
            for o in result.outputs
        ]
        return outputs, result.num_cached_tokens or 0

    async def next_tokens(
        self, prompt: list[int], request: Request, among: Sequence[int] = ()
    ) -> tuple[NextTokens, int]:
        ahead = min(1 if among else LOOK_AHEAD, self._context - len(prompt))
        result = await self._run(
            prompt,
            request,
            self._lora,
            max_tokens=ahead,
            logprobs=TOP_TOKENS,
            detokenize=False,
            allowed_token_ids=list(among) or None,
        )
        (output,) = result.outputs
        top_tokens: NextTokens = {}
        for i, (drawn, top) in enumerate(zip(output.token_ids, output.logprobs, strict=True)):
            # vLLM adds the token that it drew to the top ones, and a score must not depend on luck.
            chances = {t: math.exp(p.logprob) for t, p in top.items() if p.rank <= TOP_TOKENS}
            top_tokens[tuple(output.token_ids[:i])] = (
                chances if request.temperature else {drawn: 1.0}
            )
        return top_tokens, result.num_cached_tokens or 0

    async def logprobs(
        self, tokens: list[int], start: int, request: Request
    ) -> tuple[list[float], int]:
        return await self._logprobs(tokens, start, request, self._lora)

    async def _logprobs(
        self, tokens: list[int], start: int, request: Request, lora: Any
    ) -> tuple[list[float], int]:
        # vLLM computes such a prompt whole, with no use of its prefix cache.
        result = await self._run(
            tokens, request, lora, max_tokens=1, prompt_logprobs=0, detokenize=False
        )
        given = zip(tokens[start:], result.prompt_logprobs[start:], strict=True)
        return [top[token].logprob for token, top in given], result.num_cached_tokens or 0

    async def _run(self, prompt: list[int], request: Request, lora: Any, **sampling: Any) -> Any:
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        parameters = SamplingParams(
            temperature=request.temperature, output_kind=RequestOutputKind.FINAL_ONLY, **sampling
        )
        results = self._llm.generate(
            {"type": "token", "prompt_token_ids": prompt},
            parameters,
            uuid.uuid4().hex,
            lora_request=lora,
            priority=request.order if self._by_order else 0,
        )
        try:
            result = [result async for result in results][-1]
        except Exception as error:
            if self._llm.errored:
                raise EngineDead from error
            raise
        if failed := {o.finish_reason for o in result.outputs} - {"stop", "length"}:
            raise RuntimeError(f"vLLM ended the request with {failed}")
        return result
