import pytest

import phevec
from phevec.analytics.evaluation import succession
from phevec.analytics.evaluation.entrants import compare_entrants
from phevec.errors import NotReady
from tests.published import manifest, published


def aliases(site):
    return {model.model_id: model.aliases for model in phevec.status(site).models if model.method == "svd"}


def shown(site):
    return [tuple(row) for row in phevec.sql(site, "SELECT DISTINCT model_id FROM person_embedding").collect()]


@pytest.mark.slow
def test_an_equal_candidate_is_promoted_and_one_command_rolls_back(new_served_site):
    site = new_served_site()
    phevec.train(site)
    promotion = phevec.promote(site)
    assert promotion.moved
    assert "0.0000 (95%" in promotion.reason
    assert aliases(site) == {"svd/1": ("previous",), "svd/2": ("champion",)}
    assert shown(site) == [("svd/2",)]
    assert published(site, "model").set_index("model_id").loc["svd/2", "alias"] == "champion"

    assert phevec.rollback(site).champion == "svd/1"
    assert aliases(site) == {"svd/1": ("champion",), "svd/2": ()}
    assert shown(site) == [("svd/1",)]
    with pytest.raises(NotReady, match="no previous champion"):
        phevec.rollback(site)


def test_the_comparison_reads_no_test_person_and_a_worse_candidate_changes_nothing(new_served_site, monkeypatch):
    def spy(studies, *rest):
        seen.append(studies[-1].study.rows)
        return compare_entrants(studies, *rest)

    file, seen = new_served_site(), []
    settings = {"promote.task": "phenotyping", "evaluate": {"max_phecodes": 10, "min_train_cases": 50, "resamples": 50}}
    site = phevec.load_site(file, settings)
    phevec.train(phevec.load_site(site, {"methods.svd.components": 1}))
    monkeypatch.setattr(succession, "compare_entrants", spy)
    promotion = phevec.promote(site)
    assert not promotion.moved
    assert "svd/1: -0." in promotion.reason
    assert aliases(site) == {"svd/1": ("champion",), "svd/2": ()}
    assert manifest(file).served_model == "svd/1"
    (rows,) = seen
    roles = rows.merge(published(file, "person"), on="person_id")[["split_y", "split_x"]].drop_duplicates()
    assert set(map(tuple, roles.to_numpy())) == {("validation", "test"), ("train", "train"), ("train", "validation")}


def test_the_alias_waits_for_the_vectors(new_served_site, monkeypatch):
    def fail(*_, **__):
        raise OSError("No space left on device")

    site = new_served_site()
    phevec.train(site)
    monkeypatch.setattr(succession, "stage_vectors", fail)
    with pytest.raises(OSError, match="No space"):
        phevec.promote(site, force=True)
    assert aliases(site) == {"svd/1": ("champion",), "svd/2": ()}
    assert manifest(site).served_model == "svd/1"
