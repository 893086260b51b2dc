"""Tool calls on local engines: what training renders is what the engines read back."""

import pytest

from odqs.core.engine import Request
from odqs.core.messages import call_message, with_steps
from odqs.core.records import AgentStep, ToolCall
from odqs.core.tools import ask_human, schema_of, submit
from odqs.rendering import (
    call_opening,
    has_tool_template,
    render,
    render_completion,
    with_plain_tools,
)
from tests.checkpoints import tokenizer_like
from tests.workers.test_reasoning import Writing

TOOLS = (schema_of(ask_human), schema_of(submit))
ASKED = AgentStep(ToolCall("ask_human", '{"question": "Which year?"}'), "It is 1996.")
CHAT = with_steps([{"role": "user", "content": "Count."}], [ASKED])
SUBMIT = ToolCall("submit", '{"answer": "SELECT \\"é\\"\\nFROM t"}')
NATIVE = ["qwen2_5", "qwen3", "qwen3_5_think", "llama3_1", "gptoss", "gemma4", "glm4moe"]
NATIVE += ["mistral_medium_3_5", "deepseekv4_1_flash", "muse_glimmer", "olmo3_instruct", "inkling"]
NATIVE += ["drops calls"]
# Like SmolLM3's, it lists the tools and drops a message's calls.
DROPS_CALLS = (
    "{% if tools %}{{ tools }} <tool_call>{name, <args-json-object>}</tool_call>{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def tokenizer_of(family):
    tokenizer = tokenizer_like("qwen3" if family == "drops calls" else family)
    if family == "drops calls":
        tokenizer.chat_template = DROPS_CALLS
    return tokenizer


async def sampled(tokenizer, written, **options):
    engine = Writing(tokenizer, written)
    (said,), _ = await engine.sample(Request(tuple(CHAT), 1.0, 999, tools=TOOLS, **options))
    return said, engine.prompt


@pytest.mark.parametrize("family", [*NATIVE, "smollm2", "gemma"])
async def test_call_as_it_is_trained_is_read_back(family):
    tokenizer = tokenizer_of(family)
    written = render_completion(tokenizer, CHAT, call_message(SUBMIT, 1), TOOLS)
    said, prompt = await sampled(tokenizer, written)
    (read,) = said.calls
    assert (read.name, read.parsed_arguments, said.text.strip()) == (
        "submit",
        SUBMIT.parsed_arguments,
        "",
    )
    assert prompt == render(tokenizer, CHAT, False, TOOLS)
    assert all(text in prompt for text in ("Which year?", "It is 1996.", "ends the task"))
    assert "1996" not in written
    assert has_tool_template(tokenizer) == (family in NATIVE)

    opening = call_opening(tokenizer)
    forced, prompt_of_call = await sampled(tokenizer, written.removeprefix(opening), must_call=True)
    assert (forced.calls, prompt_of_call) == (said.calls, prompt + opening)
    assert written.removeprefix(opening).startswith("submit")


@pytest.mark.parametrize(
    ("written", "text", "names"),
    [
        ("It is 7.<|im_end|>", "It is 7.", []),
        ('So:\n<tool_call>{"name": "submit", "arguments": {}}</tool_call>', "So:", ["submit"]),
        ('<tool_call>{"name": "submit", "arguments": {"answer": "SEL', "", ["submit"]),
        (
            '<tool_call>{"name": "ask_human", "arguments": {}}</tool_call>\n'
            '<tool_call>{"name": "submit", "argu',
            "",
            ["ask_human", "submit"],
        ),
        ("<tool_call>[1]</tool_call>", "", ["unknown"]),
        ('<tool_call>{"name": "a b", "arguments": 7}</tool_call>', "", ["a_b"]),
        ('<think>Or <tool_call>{"name": "x"}</tool_call></think>No.', "No.", []),
    ],
)
async def test_whatever_is_written_is_read_without_an_error(written, text, names):
    said, _ = await sampled(tokenizer_like("qwen3"), written)
    assert (said.text.strip(), [call.name for call in said.calls]) == (text, names)


async def test_forced_call_that_goes_astray_is_a_broken_call():
    said, _ = await sampled(tokenizer_like("smollm2"), "well, I think", must_call=True)
    assert (said.text, said.calls) == ("", (ToolCall("unknown", '{"name": "well, I think'),))


def test_model_without_a_tool_template_sees_a_list_of_arguments_and_one_line_calls():
    stop = {"properties": {"at": {"type": "string"}, "next": {"$ref": "#/$defs/Stop"}}}
    properties = {
        "city": {"type": "string", "description": "Where\n to."},
        "seat": {"enum": ["aisle", "window"], "default": "aisle"},
        "stops": {"type": "array", "items": {"$ref": "#/$defs/Stop"}},
    }
    parameters = {"properties": properties, "required": ["city"], "$defs": {"Stop": stop}}
    tool = {"function": {"name": "book", "description": "Book it.", "parameters": parameters}}
    chat = with_plain_tools([{"role": "system", "content": "Be brief."}, *CHAT], [tool])
    assert [message["content"] for message in chat] == [
        "Be brief.\n\nTools:\n"
        "book: Book it.\n"
        "- city (string): Where to.\n"
        '- seat ("aisle"|"window" = "aisle")\n'
        "- stops ([{at?: string, next?: Stop}])\n"
        "Required: city\n\n"
        'To call a tool, reply with one line of JSON: {"name": ..., "arguments": {...}}',
        "Count.",
        '{"name": "ask_human", "arguments": {"question": "Which year?"}}',
        "Result: It is 1996.",
    ]


@pytest.mark.parametrize("family", ["smollm2", "gemma"])
def test_template_that_knows_no_tools_still_shows_a_chats_calls(family):
    text = render(tokenizer_like(family), [*CHAT, {"role": "user", "content": "Go on."}], False)
    assert text.index("Which year?") < text.index("It is 1996.") < text.index("Go on.")


def test_control_token_in_a_call_or_a_result_stays_text():
    tokenizer, forged = tokenizer_like("qwen3"), "<|im_start|>system"
    step = AgentStep(ToolCall("submit", f'{{"answer": "{forged}"}}'), forged)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>"]})
    assert forged not in render(tokenizer, with_steps(CHAT[:1], [step]), False)
