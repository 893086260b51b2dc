"""Load a model and its tokenizer, alike for sampling and for training, and check its adapter."""

import tempfile
from collections.abc import Sequence
from typing import Any

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs_workers.engines import Setup

PROBE = "A crate holds 12 jars, and some are empty. What would you ask before you count them?"


def load_checkpoint(name: str, **arguments: Any) -> tuple[Any, Any]:
    """Return (model, tokenizer). `arguments` are those of the model's `from_pretrained`."""
    import transformers
    from transformers.models.auto import modeling_auto as auto

    # Such as Mistral Small 3.1 and Qwen3-VL, which `AutoModelForCausalLM` refuses.
    only_multimodal = (
        auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.keys()
        - auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys()
    )
    files = {
        k: arguments[k] for k in ("revision", "trust_remote_code", "cache_dir") if k in arguments
    }
    config, _ = transformers.PreTrainedConfig.get_config_dict(name, **arguments)
    kind = transformers.AutoModelForCausalLM
    if config.get("model_type") in only_multimodal:
        kind = transformers.AutoModelForImageTextToText
    model = kind.from_pretrained(name, **arguments)
    return model, load_tokenizer(name, **files)


def load_tokenizer(name: str, **files: Any) -> Any:
    import transformers

    # Where mistral-common is installed, as it is with vLLM, a Mistral model would get that
    # package's tokenizer, which has no chat template and reads control tokens as plain text.
    return transformers.AutoTokenizer.from_pretrained(name, mistral_format=False, **files)


def merge_adapter(setup: Setup, model: Any, tokenizer: Any) -> Any:
    """The model, with the role's adapter added into its weights."""
    import torch
    from peft import PeftModel

    def probed(each: Any) -> Any:
        with torch.no_grad():
            tokens = torch.tensor([tokenizer.encode(PROBE)], device=each.device)
            return each(tokens).logits[0, -1].tolist()

    assert setup.adapter
    without = probed(model)
    with tempfile.TemporaryDirectory() as files:
        merged = PeftModel.from_pretrained(model, setup.adapter.unpack(files)).merge_and_unload()
    check_adapter(setup, without, probed(merged))
    return merged


def check_adapter(setup: Setup, without: Sequence[float], adapted: Sequence[float]) -> None:
    """Refuse an adapter that changes none of a model's outputs on `PROBE`.

    vLLM and peft both skip weights whose names match no layer. The run would then pass the base
    model off as the trained one. Any difference will do, as a few steps make little.
    """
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
