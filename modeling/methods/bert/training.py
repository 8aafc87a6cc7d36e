"""Train a BERT to recover masked codes."""

from phevec.modeling.layers.weights import seeded
from phevec.modeling.method import Corpus, Encoder, Journal
from phevec.modeling.methods.bert.batches import held_out_batches, steps_per_epoch, training_batches
from phevec.modeling.methods.bert.encoder import BertEncoder, build_network
from phevec.modeling.methods.bert.sequences import Sequencer
from phevec.modeling.methods.bert.settings import BertSettings
from phevec.modeling.training.trainer import Plan, train

_WARMUP_STEPS = 10_000
_WEIGHT_DECAY = 0.01


def fit(corpus: Corpus, settings: BertSettings, journal: Journal) -> Encoder:
    sequencer = Sequencer.fit(corpus.vocabulary, settings.layout, settings.max_codes, corpus.stream("train"))
    with seeded(settings.seed):
        network = build_network(sequencer, settings)
    plan = Plan(
        learning_rate=settings.learning_rate,
        epochs=settings.epochs,
        steps=settings.steps,
        schedule="linear",
        warmup_steps=_WARMUP_STEPS,
        weight_decay=_WEIGHT_DECAY,
        patience=settings.patience,
        seed=settings.seed,
    )
    usual_steps = steps_per_epoch(corpus, settings)
    factor = plan.batch_factor(settings.batch_factor, usual_steps, corpus.people("train"))
    enlarged = settings.model_copy(update={"batch_codes": factor * settings.batch_codes})
    train(
        "masked_codes",
        network,
        plan.enlarged(factor),
        batches=lambda epoch: training_batches(corpus, sequencer, enlarged, epoch),
        sharded=True,
        steps_per_epoch=steps_per_epoch(corpus, enlarged),
        validation=lambda: held_out_batches(corpus, sequencer, enlarged, "validation"),
        journal=journal,
    )
    encoder = BertEncoder(sequencer, network, settings)
    encoder.report(corpus, journal)
    return encoder
