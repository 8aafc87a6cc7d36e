"""Commands and changes to the CDM, in seeded random orders. Nothing that is served is ever out of date."""

import random
import shlex
from contextlib import suppress
from datetime import date

import pytest

import phevec
from phevec.errors import NotReady
from phevec.jobs.cli import main
from tests import cdm_edits
from tests.published import manifest, published
from tests.served import served_results, stale_results

pytestmark = pytest.mark.slow

DISEASE = "250.2"
QUICK = {
    "evaluate": {"resamples": 50, "few_labels": [], "phecodes": [DISEASE, "401.1"]},
    "subtypes": {"count": 2, "resamples": 5, "min_cases": 20},
    "checks.max_loss": 1,
}


class Operator:
    """Remembers what it has asked for, which must then be served or named by `status`."""

    def __init__(self, file, seed):
        self.file, self.cdm, self.draw = file, file.parent / "cdm", random.Random(seed)
        self.site = phevec.load_site(file, QUICK)
        self.asked = {("vectors", "svd/1", None)}

    @property
    def champion(self):
        return manifest(self.file).served_model

    def someone(self, count):
        return self.draw.sample(published(self.file, "cohort")["subject_id"].tolist(), count)

    def change_the_cdm(self):
        cdm_edits.remove_people(self.cdm, self.someone(3))
        observed = (
            cdm_edits.read(self.cdm, "condition_occurrence").to_pandas().sample(5, random_state=self.draw.randrange(99))
        )
        late = [
            cdm_edits.condition(row.person_id, row.condition_start_date, "ICD10CM:E11.9")
            for row in observed.itertuples()
        ]
        cdm_edits.append(self.cdm, "condition_occurrence", late)

    def build(self):
        self.change_the_cdm()
        phevec.build(self.site)

    def build_as_of(self):
        phevec.build(self.site, as_of=date(2024, 12, 31))

    def refresh(self):
        self.change_the_cdm()
        phevec.refresh(self.site)
        assert not [stale for stale in stale_results(self.file) if stale[1] == self.champion]

    def evaluate(self):
        before = served_results(self.file)
        phevec.evaluate(self.site, self.draw.choice(["onset", "phenotyping"]))
        assert served_results(self.file) == before

    def predict(self):
        task = self.draw.choice(["onset", "phenotyping-hidden"])
        with suppress(NotReady):
            phevec.predict(self.site, task, targets=[DISEASE])
            self.asked.add((task, self.champion, DISEASE))

    def subtypes(self):
        phevec.subtypes(self.site, [DISEASE])
        self.asked.add(("subtypes", self.champion, DISEASE))

    def change_champion(self, change):
        before = self.champion
        with suppress(NotReady):
            change()
        handed_over = {(kind, self.champion, subject) for kind, model, subject in self.asked if model == before}
        self.asked |= {result for result in handed_over if result[0] != "subtypes"}

    def promote(self):
        phevec.train(phevec.load_site(self.site, {"methods.svd.components": self.draw.randrange(10, 40)}))
        self.change_champion(lambda: phevec.promote(phevec.load_site(self.site, {"promote.tolerance": 1})))

    def rollback(self):
        self.change_champion(lambda: phevec.rollback(self.site))

    def forget(self):
        phevec.forget(self.site, self.someone(2))

    def prune(self):
        phevec.prune(self.site, keep_days=0)

    def do_as_status_says(self):
        for stale in phevec.status(self.site).stale:
            for command in stale.commands:
                assert main([*shlex.split(command)[1:], "-c", str(self.file), "--set=subtypes.min_cases=20"]) == 0
        assert not any(stale.commands for stale in phevec.status(self.site).stale)


STEPS = (
    *("build", "build_as_of", "refresh", "refresh", "evaluate", "predict", "subtypes"),
    *("promote", "rollback", "forget", "prune", "do_as_status_says"),
)


@pytest.mark.parametrize("seed", [0, 1])
def test_what_is_served_is_current_or_else_absent_and_named(new_served_site, seed):
    operator = Operator(new_served_site(), seed)
    cdm_edits.diagnose(operator.cdm, "ICD10CM:E11.9")
    cdm_edits.diagnose(operator.cdm, "ICD10CM:E11.9", date(2024, 6, 1), every=7)
    phevec.refresh(operator.site)
    phevec.cohort(operator.site, 1, template="phecode_cases", parameters={"phecode": "401.1"})
    for task in ("onset", "phenotyping"):
        phevec.evaluate(operator.site, task)
    operator.subtypes()
    done = []
    for step in ("predict", *operator.draw.sample(STEPS, len(STEPS))):
        getattr(operator, step)()
        done.append(step)
        served, stale = served_results(operator.file), stale_results(operator.file)
        assert (served | stale, served & stale) == (operator.asked, set()), done
