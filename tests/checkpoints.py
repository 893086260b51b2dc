"""Tiny random checkpoints of real families, with the chat templates that TRL keeps."""

import copy
import re
from importlib.metadata import distribution

_CONTROL = r"<\|\w+\|?>|<\w+\|>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]"


def tokenizer_like(family):
    """A token a byte, and the control tokens of that family's chat template."""
    import tokenizers
    import transformers

    template = distribution("trl").locate_file(f"trl/chat_templates/{family}.jinja").read_text()
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: i for i, token in enumerate(["<pad>", "<s>", "</s>", *alphabet])}
    bytewise = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = tokenizers.decoders.ByteLevel()
    bytewise.add_special_tokens(sorted({"<|constrain|>", *re.findall(_CONTROL, template)}))
    named = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.TokenizersBackend(
        tokenizer_object=bytewise, chat_template=template, **named
    )


_SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
_TEXT = _SIZES | {"num_hidden_layers": 2, "num_key_value_heads": 2, "head_dim": 8}
_TEXT |= {"vocab_size": 320, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_VISION = _SIZES | {"num_hidden_layers": 1}
_QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2}
_QWEN_VISION |= {"out_hidden_size": 16, "num_position_embeddings": 4}
_QWEN_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
_QWEN_HYBRID = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32}
_QWEN_HYBRID |= {f"linear_{part}_head_dim": 8 for part in ("key", "value")}
_QWEN_HYBRID |= {f"linear_num_{part}_heads": 2 for part in ("key", "value")}

# A model type, its chat template and its settings.
FAMILIES = {
    "gemma2": ("gemma", _TEXT),
    "gemma3": ("gemma3", {"text_config": _TEXT, "vision_config": _VISION}),
    "gemma4": (
        "gemma4",
        {
            "text_config": _TEXT
            | {"vocab_size_per_layer_input": 320, "hidden_size_per_layer_input": 8},
            "vision_config": _VISION | {"num_key_value_heads": 2, "head_dim": 8},
        },
    ),
    "mistral3": (
        "mistral_medium_3_5",
        {"text_config": _TEXT | {"model_type": "mistral"}, "vision_config": _VISION},
    ),
    "qwen3_5": (
        "qwen3_5_think",
        {
            "text_config": _TEXT | _QWEN_HYBRID | {"rope_parameters": _QWEN_ROPE},
            "vision_config": _QWEN_VISION,
        },
    ),
    "qwen3_vl": (
        "qwen3_vl",
        {"text_config": _TEXT | {"rope_parameters": _QWEN_ROPE}, "vision_config": _QWEN_VISION},
    ),
}


def save_checkpoint(model_type, folder):
    import transformers

    family, settings = FAMILIES[model_type]
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings))
    kind = "ImageTextToText" if "vision_config" in settings else "CausalLM"
    transformers.set_seed(0)
    getattr(transformers, f"AutoModelFor{kind}").from_config(config).save_pretrained(folder)
    tokenizer_like(family).save_pretrained(folder)
    if model_type == "mistral3":
        # Mistral ships its own tokenizer's file too. This one fails whoever reads it.
        (folder / "tekken.json").write_text("{}")
    return str(folder)


def save_adapter(model, folder, size, layers="layers"):
    """A LoRA adapter whose B is about `size`, and whose weights have that name for the layers."""
    import peft
    import torch
    import transformers
    from safetensors.torch import load_file, save_file

    transformers.set_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(model)
    peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear")).save_pretrained(folder)
    file = folder / "adapter_model.safetensors"
    weights = {
        name.replace(".layers.", f".{layers}."): (
            torch.randn_like(tensor) * size if "lora_B" in name else tensor.clone()
        )
        for name, tensor in load_file(file).items()
    }
    save_file(weights, file)
    return str(folder)
