"""What the method asks of a model, whether it is in this process, in an actor or behind an API."""

from dataclasses import dataclass
from typing import Protocol

from odqs.records import Message, Usage
from odqs.scoring.exact import ShortAnswer


@dataclass(frozen=True)
class Request:
    """`lead` asks for a single line that starts so. Engines that cannot force it ignore it.

    If the last message is the assistant's, it is continued, and a completion's text is all that
    follows, reasoning too. Sampling ends at any of `stop`, which the text leaves out.
    Requests of a lower `order` are served first, and those of one `lane` by one replica.
    """

    messages: tuple[Message, ...]
    temperature: float
    max_tokens: int
    n: int = 1
    seed: int = 0
    thinking: bool = False
    lead: str = ""
    order: int = 0
    lane: int = 0
    stop: tuple[str, ...] = ()


@dataclass(frozen=True)
class Completion:
    text: str
    reasoning: str = ""
    cut_off: bool = False


class Engine(Protocol):
    """Both methods raise `ContextOverflow` when the prompt leaves no room for the output."""

    async def sample(self, request: Request) -> tuple[list[Completion], Usage]:
        """Return exactly `request.n` completions."""

    async def chance(self, request: Request, answer: ShortAnswer) -> tuple[float, Usage]:
        """Return the probability that a sample states `answer` right after `request.lead`."""
