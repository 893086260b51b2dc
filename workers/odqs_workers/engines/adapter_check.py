"""Refuse an adapter that has loaded and does nothing.

vLLM and peft both skip weights whose names match no layer. The run would then pass the base
model off as the trained one.
"""

from collections.abc import Sequence

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs_workers.engines import Setup

PROBE = "A crate holds 12 jars, and some are empty. What would you ask before you count them?"


def check_adapter(setup: Setup, without: Sequence[float], adapted: Sequence[float]) -> None:
    """Compare a model's outputs on `PROBE`. Any difference will do, as a few steps make little."""
    if not setup.adapter or without != adapted:
        return
    from safetensors.torch import load

    role = setup.role
    weights = load(setup.adapter.files["adapter_model.safetensors"])
    # LoRA adds the product of A and B, and B starts at zero.
    if any(tensor.any() for name, tensor in weights.items() if "lora_A" not in name):
        raise InputError(
            f"{setup.name}: the adapter {role.adapter} changes no output of {role.model} on "
            f"{role.engine}, so its weights were probably matched to no layer. Check that it was "
            "trained on this model. On vLLM, a multimodal model needs version 0.33 or later."
        )
    log.warning("%s: the adapter %s is untrained, and changes nothing.", setup.name, role.adapter)
