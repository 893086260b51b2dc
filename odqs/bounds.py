"""The most that one episode can ask of each role, known before any model loads."""

import math
from collections.abc import Sequence

from odqs.environments import Environment
from odqs.recipe import Recipe
from odqs.records import Exchange, Message, Usage
from odqs.scoring.adaptive import ROUND
from odqs.tasks import Task

# A chat template's own tokens for a message, and for a system message that it may add.
_PER_MESSAGE, _PER_CHAT = 8, 40


def most_tokens(chat: Sequence[Message]) -> int:
    """No tokenizer spends more than a token on a byte."""
    return _PER_CHAT + sum(len(m["content"].encode()) + _PER_MESSAGE for m in chat)


def most_usage(recipe: Recipe, environment: Environment, task: Task) -> dict[str, Usage]:
    """By role, if every turn is played, every text is as long as allowed and every reply leaks.

    Attempts are taken to be sampled, by a server that accepts `n`.
    """
    ask, reply, attempt, score = recipe.ask, recipe.reply, recipe.attempt, recipe.score
    asked = most_tokens(environment.ask_prompt(task, ()))
    briefed = most_tokens(environment.reply_prompt(task, (), "", again=True)) + ask.max_tokens
    tried = most_tokens(environment.attempt_prompt(task, ()))
    empty = environment.attempt_prompt(task, (Exchange("", ""),))
    exchange = max(0, most_tokens(empty) - tried) + ask.max_tokens + reply.max_tokens

    def calls(requests: int, prompt: int, samples: int, each: int) -> Usage:
        return Usage(requests, requests * prompt, output_tokens=samples * each, samples=samples)

    batches = 1 + ask.resamples
    tries = 1 if recipe.dialogue.leaks == "keep" else 2
    rounds = 1 if score.method == "fixed" else math.ceil(score.samples / ROUND)
    student, teacher = calls(1, tried, score.samples, attempt.max_tokens), Usage()
    if recipe.select.teacher_solves:
        solving = most_tokens(environment.solve_prompt(task))
        teacher += calls(1, solving, 1, max(reply.max_tokens, attempt.max_tokens))
    for turn in range(recipe.dialogue.turns):
        so_far, n = turn * exchange, ask.candidates
        student += calls(batches, asked + so_far, batches * n, ask.max_tokens)
        teacher += calls(tries * n, briefed + so_far, tries * n * reply.samples, reply.max_tokens)
        # The candidates' attempts, and the next baseline's.
        requests, samples = n * rounds * reply.samples + 1, (n + 1) * score.samples
        student += calls(requests, tried + so_far + exchange, samples, attempt.max_tokens)
    return {"student": student, "teacher": teacher}


def price(recipe: Recipe, usage: dict[str, Usage]) -> float:
    return sum(
        role.prices.usd(usage[name].prompt_tokens, 0, usage[name].output_tokens)
        for name, role in recipe.roles.items()
        if role.prices
    )
