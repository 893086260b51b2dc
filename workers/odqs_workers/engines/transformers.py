"""A small embedded engine for machines without vLLM.

Prompts are computed one at a time, each from the longest prefix that a recent one shares with it.
The samples of all the requests that are waiting are then written as one batch. A step reads all
the weights whatever the batch holds, so on a CPU it costs little more for many.
"""

import asyncio
import copy
import itertools
import operator
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

import torch
import transformers
from torch.nn.functional import pad

from odqs.core.engine import Request
from odqs_workers.engines import Setup
from odqs_workers.engines.checkpoints import load_checkpoint, merge_adapter
from odqs_workers.engines.hardware import check_gpu_driver, claim_cpus, fit_to_memory
from odqs_workers.engines.local import LocalEngine, NextTokens, Output
from odqs_workers.engines.sampled import TOP_TOKENS, entropy_of, up_to_stop

_REMEMBERED_PROMPTS = 16
# Each sample holds its own copy of the prompt's keys and values.
_BATCH = 32


@dataclass
class Sample:
    """One sample, from a prompt whose `cache` and next `logits` are computed."""

    request: Request
    max_tokens: int
    logits: Any
    cache: Any
    dice: Random
    tokens: list[int] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    ended: bool = False

    def draw(self, logits: Any) -> None:
        bounds = probabilities(logits, self.request.temperature).cumsum(dim=0)
        self.tokens.append(int(torch.searchsorted(bounds, (1 - self.dice.random()) * bounds[-1])))
        if self.request.entropy:
            self.entropies.append(entropy_of(logits.topk(TOP_TOKENS).values.tolist()))


class _Job(NamedTuple):
    prompt: list[int]
    request: Request
    max_tokens: int
    result: Future[tuple[list[Output], int]]


class TransformersEngine(LocalEngine):
    def __init__(self, setup: Setup) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        threads, self.steps = claim_cpus(setup), 0
        self._thread = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(threads,))
        if setup.gpus:
            check_gpu_driver()
        device = "cuda" if setup.gpus else "mps" if torch.backends.mps.is_available() else "cpu"

        given = dict(setup.role.engine_args)
        context = given.pop("max_model_len", None)
        arguments = {"dtype": fit_to_memory(setup)[0] if device == "cpu" else "auto"} | given
        self._model, tokenizer = load_checkpoint(setup.role.model, **arguments)
        if "device_map" not in arguments:
            self._model.to(device)
        if setup.adapter:
            self._model = merge_adapter(setup, self._model, tokenizer)

        self._waiting: deque[_Job] = deque()
        self._recent: deque[tuple[list[int], Any]] = deque(maxlen=_REMEMBERED_PROMPTS)
        context = context or self._model.config.get_text_config().max_position_embeddings
        super().__init__(setup, tokenizer, context, self._model.generation_config.eos_token_id)

    async def generate(
        self, prompt: list[int], request: Request, max_tokens: int
    ) -> tuple[list[Output], int]:
        self._waiting.append(job := _Job(prompt, request, max_tokens, Future()))
        # It may be served in an earlier job's batch, which leaves this call less to do.
        self._thread.submit(torch.inference_mode()(self._serve_waiting))
        return await asyncio.wrap_future(job.result)

    async def next_tokens(
        self, prompt: list[int], request: Request, among: Sequence[int] = ()
    ) -> tuple[NextTokens, int]:
        def run() -> tuple[NextTokens, int]:
            logits, _, cached = self._prefill(prompt)
            if among:
                chances = probabilities(logits[0, list(among)], request.temperature)
                return {(): dict(zip(among, chances.tolist(), strict=True))}, cached
            chances, tokens = probabilities(logits, request.temperature)[0].topk(TOP_TOKENS)
            return {(): dict(zip(tokens.tolist(), chances.tolist(), strict=True))}, cached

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
        if is_plain(cache):
            self._recent.append((prompt, cache))
        return logits, cache, cached

    def _serve_waiting(self) -> None:
        jobs: list[_Job] = []
        while self._waiting and sum(job.request.n for job in jobs) < _BATCH:
            if (job := self._waiting.popleft()).result.set_running_or_notify_cancel():
                jobs.append(job)
            if not self._recent:  # No cache has yet been one that can be padded.
                break
        try:
            begun = list(map(self._begun, jobs))
            samples = [sample for own, _ in begun for sample in own]
            for start in range(0, len(samples), _BATCH):
                decode(samples[start : start + _BATCH], self._forward, self._ended)
            outputs = [
                ([self._output(job.prompt, sample) for sample in own], cached)
                for job, (own, cached) in zip(jobs, begun, strict=True)
            ]
        except Exception as error:
            for job in jobs:
                job.result.set_exception(error)
        else:
            for job, output in zip(jobs, outputs, strict=True):
                job.result.set_result(output)

    def _begun(self, job: _Job) -> tuple[list[Sample], int]:
        (logits,), cache, cached = self._prefill(job.prompt)
        dice = (Random(f"{job.request.seed} {i}") for i in range(job.request.n))
        return [Sample(job.request, job.max_tokens, logits, cache, own) for own in dice], cached

    def _output(self, prompt: list[int], sample: Sample) -> Output:
        text, stop = up_to_stop(self._text_after(prompt[-1:], sample.tokens), sample.request.stop)
        return Output(text, sample.tokens, not (sample.ended or stop), stop, sample.entropies)

    def _ended(self, tokens: list[int], request: Request) -> bool:
        if tokens[-1] in self._ends:
            return True
        # A stop may span tokens, but no more of them than it has bytes.
        return any(
            stop
            in self._tokenizer.decode(tokens[-len(stop.encode()) - 1 :], skip_special_tokens=True)
            for stop in request.stop
        ) or bool(request.lead and "\n" in self._tokenizer.decode(tokens[-1:]))

    def _forward(self, tokens: list[list[int]], cache: Any, **padding: Any) -> tuple[Any, Any]:
        self.steps += 1
        ids = torch.tensor(tokens, device=self._model.device)
        result = self._model(
            ids, past_key_values=cache, use_cache=True, logits_to_keep=1, **padding
        )
        return result.logits[:, -1].float().cpu(), result.past_key_values


def decode(
    samples: Sequence[Sample],
    forward: Callable[..., tuple[Any, Any]],
    has_ended: Callable[[list[int], Request], bool],
) -> None:
    """Write each sample to its end. Samples of different prompts need caches that are `plain`."""
    logits, (cache, mask) = [sample.logits for sample in samples], _joined(samples)
    while True:
        for sample, row in zip(samples, logits, strict=True):
            sample.draw(row)
            sample.ended = has_ended(sample.tokens, sample.request)
        going = [i for i, s in enumerate(samples) if not s.ended and len(s.tokens) < s.max_tokens]
        if not going:
            return
        if len(going) < len(samples):
            cache.reorder_cache(torch.tensor(going))
        samples, padding = [samples[i] for i in going], {}
        if mask is not None:
            mask = pad(mask[going], (0, 1), value=1)
            padding = {"attention_mask": mask, "position_ids": mask.sum(dim=1, keepdim=True) - 1}
        logits, cache = forward([sample.tokens[-1:] for sample in samples], cache, **padding)


def is_plain(cache: Any) -> bool:
    """Sliding-window and recurrent layers can be neither padded nor wound back to a prefix."""
    return all(type(layer) is transformers.DynamicLayer for layer in cache.layers)


def probabilities(logits: Any, temperature: float) -> Any:
    if temperature:
        return (logits / temperature).softmax(dim=-1)
    return torch.nn.functional.one_hot(logits.argmax(dim=-1), logits.shape[-1]).float()


def _joined(samples: Sequence[Sample]) -> tuple[Any, Any]:
    """A cache with a row for each sample and, if prompts are padded on the left, their mask."""
    cache = copy.deepcopy(samples[0].cache)
    if all(sample.cache is samples[0].cache for sample in samples):
        cache.reorder_cache(torch.zeros(len(samples), dtype=torch.long))
        return cache, None
    lengths = [sample.cache.get_seq_length() for sample in samples]
    longest = max(lengths)
    for i, layer in enumerate(cache.layers):
        for name in ("keys", "values"):
            rows = (getattr(sample.cache.layers[i], name) for sample in samples)
            padded = [pad(row, (0, 0, longest - row.shape[2], 0)) for row in rows]
            setattr(layer, name, torch.cat(padded))
    mask = [[0] * (longest - length) + [1] * length for length in lengths]
    return cache, torch.tensor(mask, device=cache.layers[0].keys.device)
