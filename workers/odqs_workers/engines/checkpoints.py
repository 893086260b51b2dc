"""Load a model and its tokenizer with transformers, alike for sampling and for training."""

from typing import Any

import transformers
from transformers.models.auto import modeling_auto as auto

# Such as Mistral Small 3.1 and Qwen3-VL, which `AutoModelForCausalLM` refuses.
_ONLY_MULTIMODAL = (
    auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.keys()
    - auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys()
)


def load_checkpoint(name: str, **arguments: Any) -> tuple[Any, Any]:
    """Return (model, tokenizer). `arguments` are those of the model's `from_pretrained`."""
    files = {
        k: arguments[k] for k in ("revision", "trust_remote_code", "cache_dir") if k in arguments
    }
    config, _ = transformers.PreTrainedConfig.get_config_dict(name, **arguments)
    kind = transformers.AutoModelForCausalLM
    if config.get("model_type") in _ONLY_MULTIMODAL:
        kind = transformers.AutoModelForImageTextToText
    model = kind.from_pretrained(name, **arguments)
    return model, load_tokenizer(name, **files)


def load_tokenizer(name: str, **files: Any) -> Any:
    # Where mistral-common is installed, as it is with vLLM, a Mistral model would get that
    # package's tokenizer, which has no chat template and reads control tokens as plain text.
    return transformers.AutoTokenizer.from_pretrained(name, mistral_format=False, **files)
