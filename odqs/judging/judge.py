"""A model that reads what no rule can, and answers closed questions about it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from odqs.core.cache import Cache
from odqs.core.engine import Completion, Engine, Request
from odqs.core.messages import chat
from odqs.core.records import Message, Usage
from odqs.core.seeds import stable_hash
from odqs.recipe import Step

# How often a model's choice is taken to be right, where its server gives no probabilities.
USUALLY_RIGHT = 0.95
# The room for an option and its lead, where a server has to write them out.
OPTION_TOKENS = 16

_LEAD = "Verdict:"
_BEFORE_NUMBER = re.compile(r"^(?:key )?(?:question|blocker|gap|option|number)s? (?=\d)")
_TRIES = 3


@dataclass(frozen=True)
class FewShot:
    """An instruction with worked examples. Each answer starts with `lead`.

    The case comes last, so that all the rest is a cached prefix.
    """

    instruction: str
    lead: str
    examples: Sequence[tuple[str, str]]

    def prompt(self, case: str) -> list[Message]:
        said = []
        for example, answer in self.examples:
            said += [example, f"{self.lead} {answer}".strip()]
        first, *later = [*said, case]
        return chat(None, [f"{self.instruction}\n\n{first}", *later])


class UnreadableVerdict(Exception):
    """The judge named no option. That is no verdict, so it fails the episode if left uncaught."""


class Judge:
    """Its verdicts are shared by all episodes, so it keeps its own seeds and its own account."""

    def __init__(self, engine: Engine, step: Step, seed: int = 0) -> None:
        self._engine, self._step, self._seed = engine, step, seed
        self._unbilled = Usage()
        self._known: Cache[str] = Cache()
        self._cases: Cache[Completion] = Cache()

    async def choose(self, question: str, options: Sequence[str], *, several: bool = False) -> str:
        """One of `options`: the first that it lists, if `several` may be right.

        Put what varies most at the end of the question, so that the rest stays cached.
        """
        form = f'Reply with one line, "{_LEAD} X", where X is one of: {", ".join(options)}.'
        text = f"{question}\n\n{form}"
        return await self._known.get(text, lambda: self._chosen(text, options, several))

    async def agrees(self, question: str) -> bool:
        return await self.choose(question, ("yes", "no")) == "yes"

    async def write(self, request: str) -> str:
        """Free text, without the judge's reasoning. Empty if it was cut off."""
        said = await self._sample(self._guided(request), self._step.temperature)
        return "" if said.cut_off else said.text.strip()

    async def weigh(
        self, form: FewShot, case: str, options: Sequence[str]
    ) -> dict[str, float] | None:
        """The probability of each option, or None if the judge names none.

        The options must start with different tokens, since only one token is read.
        """
        said = await self._answer(form, case, tuple(options))
        if said.probabilities:
            return dict(zip(options, said.probabilities, strict=True))
        named = named_option(said.text.rpartition(form.lead)[2], options)
        if named is None:
            return None
        doubt = (1 - USUALLY_RIGHT) / (len(options) - 1)
        return dict.fromkeys(options, doubt) | {named: USUALLY_RIGHT}

    async def lines(self, form: FewShot, case: str) -> list[str]:
        """The lines of the judge's answer. There are none if it was cut off."""
        said = await self._answer(form, case)
        lines = (line.strip().removeprefix("- ") for line in said.text.splitlines())
        return [] if said.cut_off else list(filter(None, lines))

    def bill(self) -> dict[str, Usage]:
        """What it has used since it was last asked, by step, for an episode to be charged with."""
        used, self._unbilled = self._unbilled, Usage()
        return {"judge": used} if used != Usage() else {}

    def _guided(self, text: str) -> list[Message]:
        return chat(self._step.system, [text], self._step.instruction)

    async def _answer(self, form: FewShot, case: str, options: tuple[str, ...] = ()) -> Completion:
        lead, weighed = ("", ()) if self._step.thinking else (form.lead, options)
        return await self._cases.get(
            (form.instruction, case),
            lambda: self._sample(form.prompt(case), self._step.temperature, lead, options=weighed),
        )

    async def _sample(
        self,
        messages: list[Message],
        temperature: float,
        lead: str = "",
        again: int = 0,
        options: tuple[str, ...] = (),
    ) -> Completion:
        request = Request(
            messages=tuple(messages),
            temperature=temperature,
            max_tokens=min(self._step.max_tokens, OPTION_TOKENS)
            if options
            else self._step.max_tokens,
            seed=stable_hash(self._seed, "judge", messages[-1]["content"], again),
            thinking=self._step.thinking,
            lead=lead,
            options=options,
        )
        (said,), used = await self._engine.sample(request)
        self._unbilled += used
        return said

    async def _chosen(self, text: str, options: Sequence[str], several: bool) -> str:
        lead = "" if self._step.thinking else _LEAD
        for again in range(_TRIES):
            # At temperature 0 another try would only repeat the first.
            temperature = max(0.7, self._step.temperature) if again else self._step.temperature
            said = await self._sample(self._guided(text), temperature, lead, again)
            if (option := named_option(said.text, options, several=several)) is not None:
                return option
        raise UnreadableVerdict(
            f"the judge named none of {', '.join(options):.80} in {_TRIES} tries. It last said "
            f"{said.text!r:.80}. Use a stronger judge, or raise judging.max_tokens"
        )


def named_option(said: str, options: Sequence[str], *, several: bool = False) -> str | None:
    """The option that the last verdict starts with. A hedge such as "yes or no" names none."""

    def plain(text: str) -> str:
        return " ".join(re.findall(r"[^\W_]+", text.casefold())) + " "

    verdict = re.split(r"(?i)verdict[\s*]*:", said)[-1].strip().partition("\n")[0]
    if (exact := verdict.strip(" *.")) in options:
        return exact
    stated = _BEFORE_NUMBER.sub("", plain(verdict))
    for option in sorted(options, key=len, reverse=True):
        if stated.startswith(plain(option)):
            rest = stated.removeprefix(plain(option)).removeprefix("or ")
            listing = any(rest == plain(o) or rest.startswith(f"{plain(o)}or ") for o in options)
            # Without their signs, "C" and "C++" are one option, and so are 5 and -5.
            is_ambiguous = list(map(plain, set(options))).count(plain(option)) > 1
            return None if is_ambiguous or (listing and not several) else option
    return None
