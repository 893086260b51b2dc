"""Models that mark their reasoning with control tokens, on the chat templates that TRL keeps."""

import pytest

from odqs.core.engine import Request
from odqs_workers.engines.local import LocalEngine, Output
from tests.checkpoints import tokenizer_like

ASK = ({"role": "system", "content": "Be brief."}, {"role": "user", "content": "Ask."})
ANALYSIS = "<|channel|>analysis<|message|>"
FINAL = "<|channel|>final<|message|>"
NEXT = "<|end|><|start|>assistant"


class Writing(LocalEngine):
    """Like a real engine, it gives the text with its control tokens skipped."""

    def __init__(self, tokenizer, written):
        super().__init__(None, tokenizer, 4096, [])
        self._tokens = tokenizer.encode(written, add_special_tokens=False)

    async def generate(self, prompt, request, max_tokens):
        self.prompt = self._tokenizer.decode(prompt)
        return [Output(self._text_after(prompt[-1:], self._tokens), self._tokens, False)], 0

    next_tokens = logprobs = None


async def parts(tokenizer, written, **options):
    (said,), _ = await Writing(tokenizer, written).sample(Request(ASK, 1.0, 99, **options))
    return said.reasoning, said.text


@pytest.mark.parametrize(
    ("family", "written", "expected"),
    [
        ("gptoss", f"{ANALYSIS}It is 18.{NEXT}{FINAL}Why?<|return|>", ("It is 18.", "Why?")),
        ("gptoss", f"{ANALYSIS}It is 18", ("It is 18", "")),
        ("gptoss", f"{ANALYSIS}18{FINAL}Why?", ("18", "Why?")),
        (
            "gptoss",
            f"{ANALYSIS}18{NEXT}<|channel|>commentary to=x <|constrain|>json<|message|>{{<|call|>",
            ("18\n\n{", ""),
        ),
        ("gptoss", f"{FINAL}Why?{NEXT}{ANALYSIS}18", ("18", "Why?")),
        ("gemma4", "<|channel>thought\nIt is 18.<channel|>Why?<turn|>", ("It is 18.", "Why?")),
        ("gemma4", "<|channel>thought\nIt is 18", ("It is 18", "")),
        ("gemma4", "It is 18.<channel|>Why?", ("It is 18.", "Why?")),
        ("gemma4", "Why <|channel>thought\n18<channel|>so?", ("18", "Why so?")),
        ("gemma4", "<think>18</think>Why?", ("18", "Why?")),
        ("gemma4_v10", "Why?<turn|>", ("", "Why?")),
        ("mistral_medium_3_5", "[THINK]It is 18.[/THINK]Why?</s>", ("It is 18.", "Why?")),
    ],
)
async def test_reasoning_stays_out_of_the_text(family, written, expected):
    assert await parts(tokenizer_like(family), written, thinking=True) == expected


async def test_checkpoints_own_response_template_is_followed():
    tokenizer = tokenizer_like("gemma")
    tokenizer.add_tokens(["<muse>", "</muse>"], special_tokens=True)
    tokenizer.response_template = {
        "start_anchor": "<start_of_turn>model\n",
        "fields": {
            "reasoning_content": {"open": "<muse>", "close": "</muse>"},
            "tool_calls": {"open": "call:", "content": "json"},
            "content": {"close": "<end_of_turn>", "optional": False},
        },
    }
    assert await parts(tokenizer, "<muse>18</muse>A call: why?<end_of_turn>") == (
        "18",
        "A call: why?",
    )
    assert await parts(tokenizer, "<muse>18") == ("18", "")


async def test_text_after_reasoning_ends_before_its_stop():
    written = "<|channel>thought\n18<channel|>Why? Or"
    assert await parts(tokenizer_like("gemma4"), written, stop=(" Or",)) == ("18", "Why?")


@pytest.mark.parametrize("lead", ["", "Answer:"])
async def test_gpt_oss_answers_at_once_unless_it_is_to_think(lead):
    engine = Writing(tokenizer_like("gptoss"), " 18<|return|>")
    (said,), _ = await engine.sample(Request(ASK, 1.0, 99, lead=lead))
    assert engine.prompt.endswith(f"Ask.{NEXT}{FINAL}{lead}")
    assert (said.reasoning, said.text) == ("", f"{lead} 18")
