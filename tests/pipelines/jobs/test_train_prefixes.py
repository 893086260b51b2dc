"""Sharing prefixes changes what training costs, and not what it computes."""

import copy

import pytest

pytestmark = pytest.mark.model

ROWS = [[5, 6, 7, 8, 9, 1], [5, 6, 7, 8, 2, 0], [5, 6, 7, 3, 9, 1], [5, 6, 7, 8, 0, 0]]


def tiny(family, **keys):
    import transformers

    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 4, "vocab_size": 10}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.5}
    config = transformers.AutoConfig.for_model(family, pad_token_id=0, **sizes, **heads, **keys)
    return transformers.AutoModelForCausalLM.from_config(config)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "smollm3"])
def test_loss_and_gradients_are_those_of_the_plain_batch(family):
    import torch

    from odqs_pipelines.jobs.train.prefixes import share_prefixes

    plain, ids, lengths = tiny(family), torch.tensor(ROWS), []
    share_prefixes(shared := copy.deepcopy(plain))
    embedding = shared.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, given: lengths.append(given[0].numel()))
    batch = {"input_ids": ids, "attention_mask": ids > 0, "labels": ids.where(ids > 0, -100)}
    losses = [model(**batch).loss for model in (plain, shared)]
    sum(losses).backward()

    assert lengths == [10]
    torch.testing.assert_close(*losses)
    for one, other in zip(plain.parameters(), shared.parameters(), strict=True):
        torch.testing.assert_close(one.grad, other.grad, atol=1e-4, rtol=1e-3)


def test_model_with_a_sliding_window_is_left_alone():
    from odqs_pipelines.jobs.train.prefixes import can_share

    assert not can_share(tiny("qwen2", use_sliding_window=True, sliding_window=2))
    assert not can_share(tiny("mistral"))


def test_batches_hold_rows_of_one_key_and_no_row_is_lost():
    from odqs_pipelines.jobs.train.prefixes import grouped

    keys = list("abcabcabcabcd")
    order = grouped(keys, 2, seed=1)
    assert sorted(order) == list(range(len(keys)))
    assert all(keys[order[i]] == keys[order[i + 1]] for i in range(0, 12, 2))
    assert order != grouped(keys, 2, seed=2)
