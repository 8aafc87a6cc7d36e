import pytest

import phevec
from phevec.errors import NotReady
from phevec.jobs import promote
from tests.published import manifest, published


def aliases(site):
    return {model.model_id: model.aliases for model in phevec.status(site).models if model.method == "svd"}


def shown(site):
    return [tuple(row) for row in phevec.sql(site, "SELECT DISTINCT model_id FROM person_embedding").collect()]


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


def test_a_worse_candidate_changes_nothing(new_served_site, monkeypatch):
    class Comparison:
        def difference(self, first, second):
            return {("svd/2", "svd/1"): (-0.001, -0.01, 0.008)}[first, second]

    site = new_served_site()
    phevec.train(site)
    monkeypatch.setattr(promote, "evaluate", lambda *_, **__: Comparison())
    assert not phevec.promote(site).moved
    assert aliases(site) == {"svd/1": ("champion",), "svd/2": ()}
    assert manifest(site).served_model == "svd/1"


@pytest.mark.slow
def test_a_model_of_one_component_does_not_replace_one_of_fifty(new_served_site):
    settings = {"promote.task": "phenotyping", "evaluate.max_phecodes": 20, "evaluate.min_train_cases": 50}
    site = phevec.load_site(new_served_site(), settings)
    phevec.train(phevec.load_site(site, {"methods.svd.components": 1}))
    promotion = phevec.promote(site)
    assert not promotion.moved
    assert "svd/1: -0." in promotion.reason
    assert shown(site) == [("svd/1",)]


def test_the_alias_waits_for_the_vectors(new_served_site, monkeypatch):
    def fail(*_, **__):
        raise OSError("No space left on device")

    site = new_served_site()
    phevec.train(site)
    monkeypatch.setattr(promote, "stage_vectors", fail)
    with pytest.raises(OSError, match="No space"):
        phevec.promote(site, force=True)
    assert aliases(site) == {"svd/1": ("champion",), "svd/2": ()}
    assert manifest(site).served_model == "svd/1"
