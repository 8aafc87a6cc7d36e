import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from benchmarks.workloads import YEAR_CODES, random_people, year_workload
from phevec.modeling.layers.dense import dense
from phevec.modeling.layers.dropout import Dropout
from phevec.modeling.layers.packing import Packing, token_batches
from phevec.modeling.layers.transformer import PackedAttention, PackedTransformer
from phevec.modeling.layers.weights import from_arrays, seeded, to_arrays
from phevec.modeling.methods.three_stage.year_transformer import YearBatch, YearEncoder, YearObjective
from phevec.modeling.training.devices import prefetched, to_device
from phevec.modeling.training.trainer import Plan
from tests.modeling.training.cuda import Card, host_with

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


@pytest.mark.parametrize("width", [5, 8])
def test_the_cpus_attention_and_the_gpus_compute_the_same(width):
    query, key, value = torch.randn(3, 2, 4, 6, width, generator=torch.Generator().manual_seed(0))
    mask, attention = (torch.arange(6) < torch.tensor([[6], [2]]))[:, None, None, :], PackedAttention(4 * width, 4, 0.0)
    torch.testing.assert_close(attention.stepwise(query, key, value, mask), attention.fused(query, key, value, mask))


@pytest.mark.parametrize("count", [0, 1, 129, 300])
def test_encoding_in_blocks_gives_the_plain_layers_result_to_float32s_precision(count):
    with seeded(0):
        layers = nn.Sequential(nn.Linear(50, 2048), nn.GELU(), Dropout(0.5), nn.Linear(2048, 7)).eval()
        rows = torch.randn(count, 50)
    with torch.no_grad():
        found = dense(rows, *layers)
        torch.testing.assert_close(found, layers.double()(rows.double()).float(), rtol=0, atol=3e-6)


def test_dropout_drops_its_share_independently_keeps_the_mean_and_follows_torchs_seed():
    dropout, ones = Dropout(0.1), torch.ones(1001, 201)
    with seeded(0):
        first, second = dropout(ones), dropout(ones)
    with seeded(0):
        assert torch.equal(dropout(ones), first)
    assert ((first == 0).float().mean(), first.mean()) == pytest.approx((0.1, 1), abs=0.003)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.01, abs=0.001)
    assert torch.equal(dropout.eval()(ones), ones)


def test_mixed_precision_gives_the_gradients_of_float32():
    work = year_workload()
    objective, batch = work.objective.eval(), next(work.batches(random_people(8, YEAR_CODES, years=2)))

    def gradient(is_mixed):
        objective.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            objective(batch).backward()
        return torch.cat([weight.grad.flatten() for weight in objective.parameters()])

    plain = gradient(False)
    assert (gradient(True) - plain).norm() < 0.02 * plain.norm()


def test_prefetching_keeps_the_order_and_passes_an_error_on():
    def batches():
        yield from (np.array([number]) for number in range(9))
        raise OSError("lost")

    ahead = prefetched(batches(), torch.device("cpu"))
    assert [next(ahead).item() for _ in range(9)] == list(range(9))
    with pytest.raises(OSError, match="lost"):
        next(ahead)


@pytest.mark.parametrize(
    ("gigabytes", "wanted", "steps_per_epoch", "people", "factor"),
    [
        pytest.param(80, None, 31_250, 100_000, 32, id="much data"),
        pytest.param(80, None, 300, 1000, 1, id="little data"),
        pytest.param(16, None, 31_250, 100_000, 12, id="a small GPU"),
        pytest.param(0, None, 31_250, 100_000, 1, id="a CPU"),
        pytest.param(0, 3, 31_250, 100_000, 3, id="as wanted"),
        pytest.param(80, None, 25_000, 6_400_000, 8, id="a whole group of people"),
        pytest.param(80, 64, 25_000, 6_400_000, 8, id="more than a group wanted"),
    ],
)
def test_batches_grow_as_far_as_device_and_data_allow(monkeypatch, gigabytes, wanted, steps_per_epoch, people, factor):
    host_with(monkeypatch, [Card("H100", 9, 0, gigabytes * 10**9)] if gigabytes else [])
    assert Plan(learning_rate=0.01, epochs=30, steps=200_000).batch_factor(wanted, steps_per_epoch, people) == factor


def test_the_rate_and_the_steps_follow_a_larger_batch():
    enlarged = Plan(learning_rate=0.01, epochs=30, steps=200_000, warmup_steps=4000).enlarged(16)
    assert (enlarged.learning_rate, enlarged.steps, enlarged.warmup_steps, enlarged.epochs) == (0.04, 12_500, 250, 30)
