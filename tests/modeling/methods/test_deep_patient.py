import numpy as np
import torch

from phevec.modeling.methods.deep_patient.encoder import DeepPatientEncoder, scaled_counts
from phevec.modeling.methods.deep_patient.network import DenoisingAutoencoder
from tests.modeling.methods.corpora import fit, grouped_corpus, nearest_neighbour_shares_group


def test_each_layer_learns_and_the_stack_keeps_the_planted_groups():
    corpus = grouped_corpus()
    encoder, journal = fit("deep-patient", corpus, units=16, learning_rate=0.03, steps=60)
    for layer in (1, 2, 3):
        losses = list(journal.curves[f"layer_{layer}/validation_loss"].values())
        assert losses[-1] < losses[0]
    # Each code's mean alone explains less than a third, since a person has one group in three.
    assert journal.figures["test_explained_share"] > 0.6
    assert nearest_neighbour_shares_group(encoder.encode(next(corpus.stream("test")))) == 1


def test_the_stored_layer_computes_what_the_trained_one_does():
    histories = next(grouped_corpus(validation=0, test=0).stream("train"))
    inputs = torch.from_numpy(scaled_counts(histories).toarray())
    layer = DenoisingAutoencoder(inputs.mean(dim=0), units=4, noise=0.05).requires_grad_(False)
    stored = DeepPatientEncoder({}).with_layer(layer.weight.numpy(), layer.uncentred_bias().numpy())
    np.testing.assert_allclose(stored.encode(histories), layer.encode(inputs), atol=1e-6)
