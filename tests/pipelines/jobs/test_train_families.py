"""`odqs train`, and then the transformers engine, on tiny checkpoints of real families."""

import asyncio

import pytest

from odqs.core.engine import Request
from odqs.recipe import Role
from odqs.storage.adapters import read_adapter
from odqs_pipelines import train
from odqs_workers.engines import Setup, engine_class
from tests.checkpoints import FAMILIES, save_checkpoint
from tests.stage import simulated_run

pytestmark = pytest.mark.model


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    keys = {"dialogue.turns": 1, "ask.candidates": 2, "ask.system": "Be brief.", "select": None}
    keys |= {"splits": {"train": 1}, "pairs": {"min_margin": 0, "must_beat_baseline": False}}
    return simulated_run(tmp_path_factory.mktemp("families"), keys, tasks=1)


@pytest.mark.parametrize("model_type", FAMILIES)
def test_adapter_trains_only_the_text_layers_and_can_be_sampled_from(run, tmp_path, model_type):
    from safetensors.torch import load_file

    model, out = save_checkpoint(model_type, tmp_path / "model"), tmp_path / "adapter"
    settings = {"model": model, "epochs": 1, "batch_size": 1}
    assert train(run, out=out, overrides={"train": settings}).stages.keys() == {"sft", "dpo"}

    # A layer that no row reaches keeps its B at zero.
    weights = load_file(out / "adapter_model.safetensors")
    assert [name for name, tensor in weights.items() if not tensor.any()] == []
    role = Role(model=model, engine_args={"dtype": "float32"})
    engine = engine_class("transformers")(Setup("student", role, 1, adapter=read_adapter(str(out))))
    chat = ({"role": "system", "content": "Be brief."}, {"role": "user", "content": "Ask."})
    for n in (3, 2):  # the second starts from the first one's prompt
        samples, _ = asyncio.run(engine.sample(Request(chat, 1.0, 4, n=n)))
        assert len({sample.text for sample in samples}) == n
