"""What a local engine settles as it starts: batch limits, its context, and its adapter's effect."""

import asyncio
import os
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from odqs import InputError
from odqs.recipe import Role
from odqs.storage.adapters import read_adapter
from odqs_workers.engines import Setup, engine_class
from odqs_workers.placement import installed
from tests.checkpoints import save_adapter, save_checkpoint, tokenizer_like

pytestmark = pytest.mark.model

# One step of DPO at the paper's learning rate moves each weight by this much.
ONE_STEP = 1e-5
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def _environment():
    """An engine sets variables for the process that it expects to have to itself."""
    before = dict(os.environ)
    yield
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)


async def start(kind, model, adapter):
    arguments = {"max_model_len": 256, "dtype": "float32" if kind == "transformers" else "bfloat16"}
    # With `enable_lora`, a CPU takes the path of a GPU, and does not merge the adapter in.
    arguments |= {"enable_lora": True} if kind == "vllm" else {}
    role = Role(model=model, engine=kind, adapter=adapter, engine_args=arguments)
    engine = engine_class(kind)(Setup("student", role, 1, adapter=read_adapter(adapter)))
    try:
        await engine.check()
    finally:
        if kind == "vllm":
            engine._llm.shutdown()


@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
@pytest.mark.parametrize("kind", ["transformers", pytest.param("vllm", marks=pytest.mark.slow)])
@pytest.mark.parametrize("layers", ["layers", "elsewhere.layers"])
def test_adapter_is_refused_only_if_it_reaches_no_layer(tmp_path, kind, layers):
    if kind == "vllm" and installed().vllm != "cpu":
        pytest.skip("needs a CPU build of vLLM")
    model = SMOL if kind == "vllm" else save_checkpoint("gemma2", tmp_path / "model")
    adapter = save_adapter(model, tmp_path / "adapter", ONE_STEP, layers)
    refused = pytest.raises(InputError, match="changes no output")
    with nullcontext() if layers == "layers" else refused:
        asyncio.run(start(kind, model, adapter))


def test_on_a_cpu_vllm_is_given_the_model_with_its_adapter_merged_in(tmp_path):
    import peft
    import torch

    from odqs_workers.engines.checkpoints import load_checkpoint
    from odqs_workers.engines.vllm import _saved_with_adapter, engine_arguments

    model = save_checkpoint("gemma2", tmp_path / "model")
    adapter = save_adapter(model, tmp_path / "adapter", 0.1)
    role = Role(model=model, adapter=adapter, engine_args={"dtype": "float32"})
    setup = Setup("student", role, 1, adapter=read_adapter(adapter))
    keys = engine_arguments(setup)
    assert "enable_lora" not in keys
    merged, _ = load_checkpoint(_saved_with_adapter(setup, keys, str(tmp_path / "out"))["model"])
    adapted = peft.PeftModel.from_pretrained(load_checkpoint(model)[0], adapter)
    tokens = torch.tensor([[5, 6, 7]])
    torch.testing.assert_close(merged(tokens).logits, adapted(tokens).logits, atol=1e-4, rtol=1e-3)


def test_untrained_adapter_is_accepted_with_a_warning(tmp_path, caplog):
    model = save_checkpoint("gemma2", tmp_path / "model")
    asyncio.run(start("transformers", model, save_adapter(model, tmp_path / "adapter", 0)))
    assert "is untrained" in caplog.text


@pytest.fixture
def on_a_gpu(monkeypatch, tmp_path):
    """Start the vLLM engine on a stand-in, whose memory holds 1,000 of the model's tokens."""
    pytest.importorskip("vllm")
    from vllm.v1.engine.async_llm import AsyncLLM

    def started(whole, **engine_args):
        told = {}
        config = SimpleNamespace(
            max_model_len=1000,
            get_and_verify_max_len=lambda _: whole,
            try_get_generation_config=dict,
        )

        def stand_in(arguments, **options):
            told.update(options)
            tokenizer = tokenizer_like("gemma")
            return SimpleNamespace(model_config=config, get_tokenizer=lambda: tokenizer)

        monkeypatch.setattr(AsyncLLM, "from_engine_args", stand_in)
        role = Role(model=str(tmp_path), engine_args=engine_args)
        engine_class("vllm")(Setup("student", role, 1, gpus=1))
        return told

    return started


@pytest.mark.slow
def test_vllm_on_a_gpu_is_told_a_use_that_it_has_batch_limits_for(on_a_gpu):
    from vllm import AsyncEngineArgs

    use = on_a_gpu(1000)["usage_context"]
    assert all(use in limits for limits in AsyncEngineArgs.get_batch_defaults(1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("whole", "given", "warned"),
    [(8192, {}, True), (1000, {}, False), (8192, {"max_model_len": 1000}, False)],
)
def test_context_that_memory_cuts_short_is_announced(on_a_gpu, caplog, whole, given, warned):
    on_a_gpu(whole, **given)
    assert ("context of 1000 tokens, of the model's 8192" in caplog.text) == warned
    assert ("max_model_len" in caplog.text) == warned
