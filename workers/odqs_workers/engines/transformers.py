"""A small embedded engine for machines without vLLM.

It serves one request at a time. The samples of a request are one batch over one computed prompt,
and a prompt starts from the longest prefix that a recent one shares with it.
"""

import asyncio
import copy
import itertools
import operator
import tempfile
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import transformers

from odqs.core.engine import Request
from odqs_workers.engines import Setup
from odqs_workers.engines.adapter_check import PROBE, check_adapter
from odqs_workers.engines.checkpoints import load_checkpoint
from odqs_workers.engines.hardware import claim_cpus, cpu_dtype
from odqs_workers.engines.local import LocalEngine, NextTokens, Output
from odqs_workers.engines.sampled import TOP_TOKENS, entropy_of, up_to_stop

_REMEMBERED_PROMPTS = 8
# Each sample holds its own copy of the prompt's keys and values.
_BATCH = 32


class TransformersEngine(LocalEngine):
    def __init__(self, setup: Setup) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        threads, self.steps = claim_cpus(setup), 0
        self._thread = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(threads,))
        device = "cuda" if setup.gpus else "mps" if torch.backends.mps.is_available() else "cpu"

        given = dict(setup.role.engine_args)
        context = given.pop("max_model_len", None)
        arguments = {"dtype": cpu_dtype() if device == "cpu" else "auto"} | given
        self._model, tokenizer = load_checkpoint(setup.role.model, **arguments)
        if "device_map" not in arguments:
            self._model.to(device)
        if setup.adapter:
            from peft import PeftModel

            def probed() -> Any:
                with torch.no_grad():
                    return self._forward([tokenizer.encode(PROBE)], None)[0].ravel().tolist()

            without = probed()
            with tempfile.TemporaryDirectory() as files:
                adapted = PeftModel.from_pretrained(self._model, setup.adapter.unpack(files))
            self._model = adapted.merge_and_unload()
            check_adapter(setup, without, probed())

        self._recent: deque[tuple[list[int], Any]] = deque(maxlen=_REMEMBERED_PROMPTS)
        context = context or self._model.config.get_text_config().max_position_embeddings
        super().__init__(setup, tokenizer, context, self._model.generation_config.eos_token_id)

    async def generate(
        self, prompt: list[int], request: Request, max_tokens: int
    ) -> tuple[list[Output], int]:
        def run() -> tuple[list[Output], int]:
            logits, cache, cached = self._prefill(prompt)
            rng = torch.Generator().manual_seed(request.seed)
            outputs = []
            for start in range(0, request.n, _BATCH):
                n = min(_BATCH, request.n - start)
                outputs += self._decode(prompt, logits, cache, n, request, max_tokens, rng)
            return outputs, cached

        return await asyncio.wrap_future(self._thread.submit(torch.inference_mode()(run)))

    async def next_tokens(self, prompt: list[int], request: Request) -> tuple[NextTokens, int]:
        def run() -> tuple[NextTokens, int]:
            logits, _, cached = self._prefill(prompt)
            probabilities, tokens = _probabilities(logits, request.temperature)[0].topk(TOP_TOKENS)
            return {(): dict(zip(tokens.tolist(), probabilities.tolist(), strict=True))}, cached

        return await asyncio.wrap_future(self._thread.submit(torch.inference_mode()(run)))

    async def logprobs(
        self, tokens: list[int], start: int, request: Request
    ) -> tuple[list[float], int]:
        def run() -> tuple[list[float], int]:
            logits, cache, cached = self._prefill(tokens[:start])
            if rest := tokens[start:-1]:
                ids = torch.tensor([rest], device=self._model.device)
                later = self._model(ids, past_key_values=copy.deepcopy(cache)).logits
                logits = torch.cat([logits, later[0].float().cpu()])
            given = torch.tensor(tokens[start:])[:, None]
            return logits.log_softmax(dim=-1).gather(1, given).ravel().tolist(), cached

        return await asyncio.wrap_future(self._thread.submit(torch.inference_mode()(run)))

    def _prefill(self, prompt: list[int]) -> tuple[Any, Any, int]:
        """The next token's logits, the prompt's cache, and how many tokens of it were reused."""
        cached, cache = 0, None
        for earlier, its_cache in self._recent:
            shared = sum(itertools.takewhile(bool, map(operator.eq, earlier, prompt[:-1])))
            if shared > cached:
                cached, cache = shared, its_cache
        if cache is not None:
            cache = copy.deepcopy(cache)
            if surplus := cache.get_seq_length() - cached:
                cache.crop(-surplus)
        logits, cache = self._forward([prompt[cached:]], cache)
        # Sliding-window and recurrent layers cannot be wound back to a prefix.
        if all(type(layer) is transformers.DynamicLayer for layer in cache.layers):
            self._recent.append((prompt, cache))
        return logits, cache, cached

    def _decode(
        self,
        prompt: list[int],
        logits: Any,
        cache: Any,
        n: int,
        request: Request,
        max_tokens: int,
        rng: Any,
    ) -> list[Output]:
        written: list[list[int]] = [[] for _ in range(n)]
        entropies: list[list[float]] = [[] for _ in range(n)]
        active = list(range(n))
        rows = [0] * n  # where in `cache` each sample that is going on stands
        cache, logits = copy.deepcopy(cache), logits.expand(n, -1)
        for step in range(1, max_tokens + 1):
            drawn = _probabilities(logits, request.temperature).multinomial(1, generator=rng)
            for sample, (token,) in zip(active, drawn.tolist(), strict=True):
                written[sample].append(token)
            if request.entropy:
                for sample, top in zip(
                    active, logits.topk(TOP_TOKENS).values.tolist(), strict=True
                ):
                    entropies[sample].append(entropy_of(top))
            kept = [i for i, s in enumerate(active) if not self._ended(written[s], request)]
            reshaped = step == 1 or len(kept) < len(active)
            active, rows = [active[i] for i in kept], [rows[i] for i in kept]
            if not active or step == max_tokens:
                break
            if reshaped:
                cache.reorder_cache(torch.tensor(rows))
                rows = list(range(len(active)))
            logits, cache = self._forward([written[sample][-1:] for sample in active], cache)
        outputs = []
        for i, tokens in enumerate(written):
            text, stop = up_to_stop(self._text_after(prompt[-1:], tokens), request.stop)
            outputs.append(Output(text, tokens, i in active and not stop, stop, entropies[i]))
        return outputs

    def _ended(self, tokens: list[int], request: Request) -> bool:
        if tokens[-1] in self._ends:
            return True
        # A stop may span tokens, but no more of them than it has bytes.
        return any(
            stop
            in self._tokenizer.decode(tokens[-len(stop.encode()) - 1 :], skip_special_tokens=True)
            for stop in request.stop
        ) or bool(request.lead and "\n" in self._tokenizer.decode(tokens[-1:]))

    def _forward(self, tokens: list[list[int]], cache: Any) -> tuple[Any, Any]:
        self.steps += 1
        ids = torch.tensor(tokens, device=self._model.device)
        result = self._model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        return result.logits[:, -1].float().cpu(), result.past_key_values


def _probabilities(logits: Any, temperature: float) -> Any:
    if temperature:
        return (logits / temperature).softmax(dim=-1)
    return torch.nn.functional.one_hot(logits.argmax(dim=-1), logits.shape[-1]).float()
