import pytest
from jinja2 import Template, TemplateError

from odqs.rendering import render
from tests.checkpoints import tokenizer_like

SWITCHED = "{% if not enable_thinking %}<think></think>{% endif %}"  # as Qwen3's is
ALWAYS_OPEN = "<think>\n"  # as DeepSeek-R1's is


class Tokenizer:
    """Its template trims messages and strips their reasoning, as real ones do."""

    all_special_tokens = ("<|end|>", "<think>")

    def __init__(self, ending):
        turns = (
            "{% for m in chat %}{{ m.content.split('</think>')[-1].strip() }}<|end|>{% endfor %}"
        )
        self._template = Template(turns + ending, keep_trailing_newline=True)

    def apply_chat_template(self, chat, **options):
        return self._template.render(chat=chat, **options)


def begun(text):
    return [{"role": "user", "content": "Add."}, {"role": "assistant", "content": text}]


@pytest.mark.parametrize("ending", ["", SWITCHED, ALWAYS_OPEN])
@pytest.mark.parametrize("text", ["<think>\nTwo, \n", "<think>\nhm</think>\nAnswer: "])
def test_message_that_reasons_is_continued_to_the_letter(ending, text):
    assert render(Tokenizer(ending), begun(text), thinking=False) == f"Add.<|end|>{text}"


def test_open_block_is_closed_before_a_message_that_does_not_reason():
    assert render(Tokenizer(ALWAYS_OPEN), begun("It is"), False).endswith("</think>\n\nIt is")


def test_control_token_in_an_unfinished_message_stays_text():
    assert render(Tokenizer(""), begun("a<|end|>b"), False).count("<|end|>") == 1


def test_template_with_no_system_role_reads_as_its_successor_does():
    chat = [{"role": "system", "content": "Be brief."}, *begun("Why?"), *begun("It is")]
    gemma_2, gemma_3 = (render(tokenizer_like(name), chat, False) for name in ("gemma", "gemma3"))
    assert gemma_2 == gemma_3
    assert "Be brief.\n\nAdd." in gemma_2


def test_templates_other_refusals_are_not_hidden():
    chat = [{"role": role, "content": "Hi."} for role in ("system", "user", "user")]
    with pytest.raises(TemplateError, match="must alternate"):
        render(tokenizer_like("gemma"), chat, False)


@pytest.mark.parametrize("thinking", [False, True])
def test_gpt_oss_continues_a_message_in_the_answers_channel(thinking):
    text = render(tokenizer_like("gptoss"), begun("It is"), thinking)
    assert text.endswith("Add.<|end|><|start|>assistant<|channel|>final<|message|>It is")
