import copy
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from phevec.modeling.networks.devices import best_device, to_device
from phevec.modeling.networks.packing import Packing, token_batches
from phevec.modeling.networks.transformer import PackedTransformer
from phevec.modeling.networks.weights import from_arrays, seeded, to_arrays
from phevec.modeling.networks.year_transformer import YearBatch, YearEncoder, YearObjective
from phevec.modeling.trainer import Plan, train

LENGTHS = st.lists(st.integers(1, 70), min_size=1, max_size=12)
TORCH_NAMES = {
    "attention.inputs.": "self_attn.in_proj_",
    "attention.output.": "self_attn.out_proj.",
    "attention_norm.": "norm1.",
    "expand.": "linear1.",
    "contract.": "linear2.",
    "output_norm.": "norm2.",
}


def packed_and_plain():
    with seeded(0):
        packed = PackedTransformer(layers=2, width=10, heads=2, feed_forward=16, dropout=0).double()
        layer = nn.TransformerEncoderLayer(10, 2, 16, dropout=0, batch_first=True)
        plain = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).double()
    weights = packed.state_dict()
    for ours, theirs in TORCH_NAMES.items():
        weights = {name.replace(ours, theirs): tensor for name, tensor in weights.items()}
    plain.load_state_dict(weights)
    return packed, plain


def random_states(lengths):
    return torch.from_numpy(np.random.default_rng(0).normal(size=(sum(lengths), 10))).requires_grad_()


@given(LENGTHS)
def test_packed_attention_gives_the_values_and_gradients_of_torchs_padded_encoder(lengths):
    packed, plain = packed_and_plain()
    states = random_states(lengths)
    is_real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    padded = nn.utils.rnn.pad_sequence(states.split(lengths), batch_first=True)
    expected = plain(padded, src_key_padding_mask=~is_real)[is_real]
    found = packed(states, Packing.of(np.array(lengths)))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(result.sin().sum(), states) for result in (found, expected)))


def test_a_depth_of_minus_one_leaves_out_the_last_layer():
    packed, plain = packed_and_plain()
    states = random_states([5])
    torch.testing.assert_close(packed(states, Packing.of(np.array([5])), depth=-1), plain.layers[0](states[None])[0])


@given(LENGTHS)
def test_one_long_sequence_does_not_pad_the_others(lengths):
    lengths = np.array([*lengths, 250])
    assert len(Packing.of(lengths).token_of_slot) <= np.maximum(2 * lengths, 4).sum()


def test_a_mean_covers_the_counted_tokens_of_its_own_sequence():
    packing, states = Packing.of(np.array([1, 3])), torch.tensor([[5.0], [1], [2], [6]])
    assert packing.mean(states).tolist() == [[5], [3]]
    assert packing.mean(states, torch.tensor([True, False, True, True])).tolist() == [[5], [4]]


@given(LENGTHS, st.integers(1, 100))
def test_token_batches_are_bounded_and_hold_every_sequence_once(lengths, limit):
    batches = [lengths[part] for part in token_batches(np.array(lengths), limit)]
    assert [length for batch in batches for length in batch] == lengths
    assert all(sum(batch[1:]) < limit for batch in batches)


def test_weights_survive_as_plain_arrays():
    saved = nn.Linear(2, 3)
    restored = from_arrays(lambda: nn.Linear(2, 3), to_arrays(saved))
    assert torch.equal(restored.weight, saved.weight)
    assert not restored.training


def test_every_array_of_a_nested_batch_moves_to_the_device():
    tokens, packing = to_device((np.arange(3), Packing.of(np.array([3]))), torch.device("meta"))
    assert all(tensor.is_meta for tensor in (tokens, packing.lengths, *packing.masks))


def small_objective():
    with seeded(0):
        encoder = YearEncoder(tokens=4, width=50, layers=2, heads=10, feed_forward=64, dropout=0)
        return YearObjective(encoder, torch.ones(4))


def two_years(hidden, following):
    """The first year shows token 1, and the second shows the whole vocabulary."""
    tokens, shown = torch.tensor([1, 0, 1, 2, 3]), torch.tensor([1, 4, 5, 6, 7])
    return YearBatch(tokens, Packing.of(np.array([1, 4])), shown, torch.LongTensor(hidden), torch.LongTensor(following))


def test_the_year_loss_is_the_cross_entropy_of_the_year_of_its_hidden_codes_and_of_the_next():
    objective, batch = small_objective(), two_years(hidden=[2], following=[3])
    vectors = objective.encoder(batch.tokens, batch.packing)
    first, second = objective.this_year(vectors).softmax(dim=1)
    following = objective.next_year(vectors, batch.shown_cells).softmax(dim=1)[0]
    whole = -torch.cat([first[[1, 2]], second]).log().mean()
    torch.testing.assert_close(objective(batch), whole - (first[2] / (1 - first[1])).log() - following[3].log())


def test_a_batch_with_nothing_hidden_and_no_next_year_has_finite_gradients():
    objective = small_objective()
    objective(two_years(hidden=[], following=[])).backward()
    assert all(weight.grad.isfinite().all() for weight in objective.parameters())


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_trains_in_mixed_precision_and_its_vectors_agree_with_the_cpus():
    objective, batch = small_objective(), two_years(hidden=[2], following=[3])
    before, seen = objective(batch).item(), set()
    hook = objective.this_year_head.query.register_forward_hook(lambda *call: seen.add(call[-1].dtype))
    journal = Mock(checkpoint_seconds=0, load_checkpoint=lambda name: None)
    plan = Plan(learning_rate=1e-3, steps=60)
    train("gpu", objective, plan, batches=lambda _: [batch] * 10, steps_per_epoch=10, journal=journal)
    hook.remove()
    assert seen in ({torch.bfloat16}, {torch.float16})
    assert objective(batch).item() < before - 0.5
    years = np.array([1, 4]), batch.tokens.numpy()
    on_gpu = copy.deepcopy(objective.encoder).to(best_device()).vectors(*years)
    torch.testing.assert_close(on_gpu, objective.encoder.vectors(*years), atol=1e-3, rtol=0)
