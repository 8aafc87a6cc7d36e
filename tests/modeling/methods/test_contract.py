"""What every method promises, whatever it learns."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import cache
from importlib.resources import files

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from phevec.errors import SettingsError
from phevec.histories import Histories, year_of
from phevec.jobs.site import Site, load_site
from phevec.modeling.methods import METHODS, method_named
from phevec.modeling.model import Model
from phevec.modeling.serving.encoding import as_matrix, encode_batches
from phevec.modeling.training.in_memory import MemoryCorpus, MemoryJournal
from phevec.warehouse.manifest import Build
from tests.modeling.imports import modules_after
from tests.modeling.methods.corpora import code, day, fit, grouped_corpus, grouped_people, in_batches
from tests.people import histories_of, history_table

pytestmark = pytest.mark.filterwarnings("error")

_BERT = {"layers": 2, "width": 8, "heads": 2, "feed_forward": 8, "max_codes": 10, "batch_codes": 400, "steps": 4}
_YEARS = {
    "vae": {"weeks_per_bin": 104, "hidden": [16], "steps": 3},
    "transformer": {"layers": 1, "heads": 2, "feed_forward": 16, "steps": 4},
}
TINY = {
    "three-stage": _YEARS | {"siamese": {"hidden": 16, "next_year_hidden": [8], "steps": 4}},
    "year-transformer": _YEARS,
    "timeline": {"width": 8, "dimension": 6, "layers": 1, "steps": 6, "learning_rate": 0.05},
    "behrt": _BERT,
    "med-bert": _BERT,
    "ehr-bert": _BERT,
    "deep-patient": {"units": 8, "steps": 3},
    "lda": {"topics": [3, 5], "iterations": 10, "steps": 2},
    "doc2vec": {"dimension": 8, "epochs": 2, "inference_epochs": [2, 4]},
    "doc2vec dm": {"algorithm": "dm", "dimension": 8, "epochs": 2, "inference_epochs": [2, 4]},
    "svd": {"components": 5},
    "nmf": {"components": 5, "steps": 4},
}
CASES = [*METHODS, "doc2vec dm"]
BUILD = Build(build_id="test", split={}, phecodes="none", phecode_map_hash="0")

USUAL = [(day(2010, 5), code(0, 1)), (day(2010, 5), code(0, 2)), (day(2011, 9), code(0, 1)), (day(2013), code(1, 3))]
PEOPLE = {
    1: USUAL,
    2: [(day(2012), "ICD9CM:never-seen")],
    3: [(day(2011), code(2, 0))],
    4: [(day(2009, 7 * week), code(week % 3, week % 8)) for week in range(300)],
    5: [(day(1955), code(0, 0)), (day(2090), code(1, 1)), (day(2090, 1), "CPT4:never-seen")],
    6: USUAL,
}


def train(case, corpus, **changes):
    name, settings = case.split()[0], TINY.get(case, {}) | changes
    encoder, _ = fit(name, corpus, **settings)
    return Model(name, method_named(name).settings.parse(settings), corpus.vocabulary, encoder, BUILD)


@cache
def usual_corpus():
    return grouped_corpus(train=150, validation=20, test=20)


@cache
def trained(case):
    return train(case, usual_corpus())


def dense(vectors):
    return vectors.toarray() if sparse.issparse(vectors) else vectors


def assert_close(found, expected):
    np.testing.assert_allclose(dense(found), dense(expected), rtol=1e-4, atol=1e-5)


def assert_usable(model):
    histories = model.vocabulary.tokenize(histories_of(PEOPLE))
    encoder = model.encoder
    for vectors, rows in (
        (encoder.encode(histories), len(PEOPLE)),
        (encoder.encode_years(histories), len(histories.years)),
    ):
        assert isinstance(vectors, sparse.csr_array if encoder.is_sparse else np.ndarray)
        assert vectors.dtype == np.float32
        assert vectors.shape == (rows, encoder.dimension)
        assert np.isfinite(dense(vectors)).all()
        assert (np.linalg.norm(dense(vectors), axis=1) > 0).all()


@pytest.mark.parametrize("case", CASES)
class TestEveryMethod:
    def test_vectors_are_finite_and_never_zero_even_for_unknown_codes_and_unseen_years(self, case):
        assert_usable(trained(case))

    def test_identical_histories_get_identical_vectors_and_different_ones_do_not(self, case):
        vectors = dense(trained(case).encode(histories_of(PEOPLE)))
        assert_close(vectors[0], vectors[5])
        assert not np.allclose(vectors[0], vectors[3], atol=1e-4)

    def test_a_vector_depends_on_no_neighbour_and_no_order(self, case):
        model = trained(case)
        together = dense(model.encode(histories_of(PEOPLE)))
        alone = [dense(model.encode(histories_of({person: events})))[0] for person, events in PEOPLE.items()]
        assert_close(np.array(alone), together)
        assert_close(dense(model.encode(histories_of(dict(reversed(PEOPLE.items())))))[::-1], together)

    def test_encoding_leaves_the_histories_as_they_were(self, case):
        model = trained(case)
        histories = model.vocabulary.tokenize(histories_of(PEOPLE))
        before = histories.token.tolist(), histories.offsets.tolist()
        model.encoder.encode(histories)
        assert (histories.token.tolist(), histories.offsets.tolist()) == before

    def test_later_events_leave_earlier_years_unchanged(self, case):
        model = trained(case)
        whole = model.vocabulary.tokenize(histories_of(PEOPLE))
        early = year_of(whole.day) <= 2012
        cut = whole.with_events(whole.person[early], whole.day[early], whole.token[early], whole.names)
        assert_close(
            dense(model.encoder.encode_years(whole))[whole.years.year <= 2012], model.encoder.encode_years(cut)
        )

    def test_drugs_and_tests_that_it_was_trained_without_change_no_vector(self, case):
        model = trained(case)
        added = [(day(2008), "DRUG:1"), (day(2011, 3), "LAB:2.HIGH"), (day(2012), "DRUG:1"), (day(2020), "LAB:2")]
        assert_close(model.encode(histories_of({1: USUAL + added})), model.encode(histories_of({1: USUAL})))

        # In a comparison, a year with nothing else has the vector of the history up to then.
        (found,) = encode_batches(model, history_table({1: USUAL + added}).to_batches(), "years")
        assert found["year"].to_pylist() == [2008, 2010, 2011, 2012, 2013, 2020]
        years = dense(as_matrix(model, pa.table(found)))
        assert_close(years[[1, 2, 4]], model.encoder.encode_years(model.vocabulary.tokenize(histories_of({1: USUAL}))))
        up_to_then = {1: [(day(2008), "ICD9CM:never-seen")], 2: USUAL[:3], 3: USUAL}
        assert_close(years[[0, 3, 5]], model.encode(histories_of(up_to_then)))

    def test_pooled_years_equal_the_persons_vector(self, case):
        model = trained(case)
        histories = model.vocabulary.tokenize(histories_of(PEOPLE))
        pooled = model.encoder.pool_years(histories, model.encoder.encode_years(histories))
        assert_close(pooled, model.encoder.encode(histories))

    def test_it_says_whether_it_reads_age(self, case):
        model = trained(case)
        histories = histories_of(PEOPLE)
        older = replace(histories, birth_day=histories.birth_day - 3000)
        assert model.encoder.reads_age != np.array_equal(dense(model.encode(older)), dense(model.encode(histories)))

    def test_token_vectors_cover_the_vocabulary(self, case):
        model = trained(case)
        vectors = model.encoder.token_vectors()
        assert (vectors is None) == (case in ("counts", "indicators", "tf-idf", "boosting", "demographics"))
        assert vectors is None or (len(vectors) == len(model.vocabulary) and np.isfinite(vectors).all())

    def test_its_files_give_the_same_vectors(self, case):
        model, histories = trained(case), histories_of(PEOPLE)
        restored = Model.from_files(model.to_files())
        np.testing.assert_array_equal(dense(restored.encode(histories)), dense(model.encode(histories)))
        assert restored.to_files() == model.to_files()

    def test_the_same_seed_gives_the_same_model_whoever_the_test_people_are(self, case):
        again = train(case, grouped_corpus(train=150, validation=20, test=0))
        assert again.to_files() == trained(case).to_files()

    def test_it_trains_without_validation_people(self, case):
        assert_usable(train(case, grouped_corpus(train=120, validation=0, test=1)))

    def test_it_trains_on_fewer_tokens_than_it_has_components(self, case):
        people = {n: [(day(2010), code(0, n % 2)), (day(2011), code(0, n // 2 % 2))] for n in range(24)}
        corpus = MemoryCorpus({split: [histories_of(people)] for split in ("train", "validation", "test")})
        assert len(corpus.vocabulary) == 3
        assert_usable(train(case, corpus))

    def test_it_trains_when_held_out_people_have_one_unknown_code_each(self, case):
        strangers = [histories_of({n: [(day(2012), "ICD9CM:never-seen")] for n in range(3)})]
        training = in_batches(grouped_people(121, seed=0), 120)
        assert_usable(train(case, MemoryCorpus({"train": training, "validation": strangers, "test": strangers})))


@pytest.mark.parametrize("case", [case for case in TINY if case != "svd"])
def test_another_seed_gives_another_model(case):
    other = train(case, usual_corpus(), seed=1)
    assert other.to_files()["weights.safetensors"] != trained(case).to_files()["weights.safetensors"]


class DyingJournal(MemoryJournal):
    lives = 0

    def save_checkpoint(self, name, state):
        super().save_checkpoint(name, state)
        self.lives -= 1
        if self.lives == 0:
            raise InterruptedError


@pytest.mark.parametrize(("name", "lives"), [("behrt", 2), ("deep-patient", 5)])
def test_training_that_was_killed_resumes_to_the_same_model(name, lives):
    whole, journal = trained(name), DyingJournal(checkpoint_seconds=0)
    journal.lives = lives
    with pytest.raises(InterruptedError):
        method_named(name).fit(usual_corpus(), whole.settings, journal)
    resumed = method_named(name).fit(usual_corpus(), whole.settings, journal)
    assert replace(whole, encoder=resumed).to_files() == whole.to_files()


_ENCODE_ELSEWHERE = """
import sys
from pathlib import Path
import numpy as np, pyarrow.parquet as pq
from phevec.histories import Histories
from phevec.modeling.model import Model
folder = Path(sys.argv[1])
for path in (folder / "models").iterdir():
    vectors = Model.load(path).encode(Histories.from_arrow(pq.read_table(folder / "people.parquet")))
    np.save(folder / path.name, vectors if isinstance(vectors, np.ndarray) else vectors.toarray())
"""


def test_another_process_with_another_hash_seed_gives_the_same_vectors(tmp_path):
    pq.write_table(history_table(PEOPLE), tmp_path / "people.parquet")
    for case in CASES:
        trained(case).save(tmp_path / "models" / case)
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    done = subprocess.run(
        [sys.executable, "-c", _ENCODE_ELSEWHERE, tmp_path], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    histories = Histories.from_arrow(history_table(PEOPLE))
    for case in CASES:
        assert_close(np.load(tmp_path / f"{case}.npy"), trained(case).encode(histories))


def test_a_site_file_with_settings_for_every_method_is_checked_without_their_libraries(tmp_path):
    sections = "".join(f"[methods.{name}]\nseed = 1\n" for name in METHODS)
    (tmp_path / "site.toml").write_text(f"[cdm]\nlocation = 'cdm'\n{sections}")
    loaded = modules_after(f"import phevec; phevec.load_site({str(tmp_path)!r})")
    assert not {"torch", "scipy", "sklearn", "gensim", "pandas", "mlflow", "pyspark"} & loaded
    for name in METHODS:
        with pytest.raises(SettingsError, match=f"methods.{name}.seed"):
            load_site(tmp_path, {f"methods.{name}.seed": -1})


def test_a_network_encodes_without_the_code_that_trains_it(tmp_path):
    pq.write_table(history_table(PEOPLE), tmp_path / "people.parquet")
    for name in ("three-stage", "timeline", "behrt"):
        trained(name).save(tmp_path / "models" / name)
    loaded = modules_after(f"import sys; sys.argv[1:] = [{str(tmp_path)!r}]", _ENCODE_ELSEWHERE)
    unwanted = {"phevec.modeling.training.trainer", "torch._dynamo", "sklearn", "scipy", "duckdb", "pyspark", "mlflow"}
    assert not unwanted & loaded


def test_every_demo_preset_belongs_to_a_method_and_differs_from_the_paper():
    site = Site.parse({"cdm": {"location": "unused"}})
    names = [file.name.removesuffix(".toml") for file in (files("phevec") / "conf/presets/demo").iterdir()]
    assert names
    for name in names:
        assert site.method_settings(name, "demo") != site.method_settings(name, "paper")
