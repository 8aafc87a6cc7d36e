"""The balance that `matched_controls` reaches, beside a propensity score's on the same people.

    python -m benchmarks.matching DIR --data PUBLIC_DATA [--cdm meps_a] [PHECODE ...]

DIR keeps the site, which is built, trained and embedded if need be. A case enters with its first code. The score is a
logistic regression on the covariates of the balance table, with logs of the counts and the square of age. In random
order, each case takes the free control that is nearest in log odds on its index date, within 0.2 standard deviations.
The held-out covariates are read by no method: the days with a code, and each code without a phecode that 1% have.
"""

import argparse
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import phevec
from phevec.jobs.site import Site
from phevec.query.in_process import translate
from phevec.warehouse.store import Warehouse

DISEASES = ("250", "411", "428", "296", "433", "495")
_CALIPER, _COMMON, _BALANCED = 0.2, 0.01, 0.1
_COHORT = 900
_HELD_OUT = """
    SELECT DISTINCT person_id, 'held out' AS domain, 'days' AS covariate, date_add(event_date, 1) AS first_day
    FROM code_event
    UNION ALL
    SELECT person_id, 'held out', code, date_add(min(event_date), 1)
    FROM code_event LEFT ANTI JOIN phecode_map USING (vocabulary_id, code) GROUP BY person_id, code"""


def ask(site: Site, query: str) -> pd.DataFrame:
    warehouse = Warehouse(site.warehouse)
    with warehouse.connect() as db:
        return translate(db, warehouse, query, {}).relation().to_arrow_table().to_pandas()


def days(dates: pd.Series) -> np.ndarray:
    return np.array([day.toordinal() for day in dates.fillna(date.max)])


class Covariates:
    """Everybody's, before any day. A survey has few distinct days, so each one's matrix is kept."""

    def __init__(self, site: Site) -> None:
        rows = pd.concat([ask(site, "SELECT * FROM person_covariate"), ask(site, _HELD_OUT)], ignore_index=True)
        self.people = pd.Index(rows["person_id"].unique()).sort_values()
        self._person = self.people.get_indexer(rows["person_id"])
        self._column, names = pd.MultiIndex.from_frame(rows[["domain", "covariate"]]).factorize(sort=True)
        self.names = names.to_frame(index=False, name=["domain", "covariate"])
        self._first, self._last = days(rows["first_day"]), days(rows["last_day"])
        self._is_time = rows["domain"].eq("time").to_numpy()
        self._matrices: dict[int, sparse.csr_array] = {}

    def before(self, day: int) -> sparse.csr_array:
        if day not in self._matrices:
            held = (self._first <= day) & (day <= self._last)
            values = np.where(self._is_time, (day - self._first) / 365.25, 1)[held]
            shape = len(self.people), len(self.names)
            self._matrices[day] = sparse.csr_array((values, (self._person[held], self._column[held])), shape)
        return self._matrices[day]


class Comparison:
    """One disease's cases, and everybody who could be a control on a day that is drawn from theirs."""

    def __init__(self, site: Site, known: Covariates, phecode: str) -> None:
        self.known, self._random = known, np.random.default_rng(0)
        cases = ask(site, f"SELECT * FROM cohort WHERE cohort_definition_id = {_COHORT} ORDER BY subject_id")
        self.cases, self.days = known.people.get_indexer(cases["subject_id"]), days(cases["cohort_start_date"])
        spans = ask(
            site,
            f"""SELECT person_id, start_date, least(end_date, death_date, control_until) AS end_date
            FROM matching_pool({_COHORT}, 1, 5, 2000, true, '{phecode}') JOIN observation_period USING (person_id)
            ORDER BY person_id, start_date""",
        )
        self._spans = known.people.get_indexer(spans["person_id"]), days(spans["start_date"]), days(spans["end_date"])
        names = known.names
        self._is_phecode = names["domain"].eq("phecode") & (names["covariate"].str.split(".").str[0] != phecode[:3])
        self._kept = np.flatnonzero(self._is_phecode | names["domain"].ne("phecode"))
        drawn = self._random.choice(self.days, len(self._spans[0]))
        is_eligible = (self._spans[1] <= drawn) & (drawn <= self._spans[2])
        others = self._spans[0][is_eligible], drawn[is_eligible]
        is_common = np.any(
            [self.table(*side)[:, :-1].mean(axis=0) >= _COMMON for side in (others, self.entries)], axis=0
        )
        self._kept = self._kept[is_common | ~names["domain"].iloc[self._kept].isin(["phecode", "held out"])]
        self.sides = self.table(*self.entries), self.table(*others)
        self.domains = np.append(names["domain"].iloc[self._kept], "use of care")
        self._spread = np.sqrt((self.sides[0].var(axis=0) + self.sides[1].var(axis=0)) / 2)
        self._is_age = np.append(names["covariate"].iloc[self._kept].eq("age"), False)

    @property
    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        return self.cases, self.days

    def table(self, people: np.ndarray, on: np.ndarray) -> np.ndarray:
        """The last column is the number of phecodes."""
        table = np.zeros((len(people), len(self._kept) + 1))
        for day in np.unique(on):
            rows = self.known.before(day)[people[on == day]]
            table[on == day] = np.column_stack([rows[:, self._kept].toarray(), rows @ self._is_phecode.to_numpy(float)])
        return table

    def by_propensity(self) -> np.ndarray:
        """Each case's control, or -1."""
        design = self._design(np.vstack(self.sides))
        is_case, scaler = np.arange(len(design)) < len(self.cases), StandardScaler().fit(design)
        fitted = LogisticRegression(solver="newton-cholesky").fit(scaler.transform(design), is_case)
        weights = fitted.coef_[0] / scaler.scale_
        scores = design @ weights
        caliper = _CALIPER * np.sqrt((scores[is_case].var() + scores[~is_case].var()) / 2)
        person, start, end = self._spans
        on_day = {day: self._design(self.table(person, np.full(len(person), day))) @ weights for day in set(self.days)}
        controls, is_free = np.full(len(self.cases), -1), np.ones(len(person), bool)
        for case in self._random.permutation(len(self.cases)):
            day = self.days[case]
            gaps = np.where(is_free & (start <= day) & (day <= end), np.abs(on_day[day] - scores[case]), np.inf)
            if gaps.min() <= caliper:
                controls[case] = person[self._random.choice(np.flatnonzero(gaps == gaps.min()))]
                is_free &= person != controls[case]
        return controls

    def by_phevec(self, site: Site, call: str) -> np.ndarray:
        found = ask(site, f"SELECT case_id, coalesce(control_id, case_id) AS other FROM {call} ORDER BY case_id")
        return np.where(found["other"] == found["case_id"], -1, self.known.people.get_indexer(found["other"]))

    def cells(self, controls: np.ndarray | None) -> list[str]:
        """With no `controls`, before matching."""
        one, other = self.sides
        if controls is not None:
            one, other = one[controls >= 0], self.table(controls[controls >= 0], self.days[controls >= 0])
        if not len(one):
            return ["0", "", "", "", ""]
        varies = self._spread > 0
        sizes = np.abs(one.mean(axis=0) - other.mean(axis=0))[varies] / self._spread[varies]
        own, held_out = (sizes[(self.domains[varies] == "held out") == side] for side in (False, True))
        over = f"{(own > _BALANCED).sum()} of {len(own)}"
        return [f"{len(one):,}", f"{own.mean():.3f}", f"{own.max():.2f}", over, f"{held_out.mean():.3f}"]

    def _design(self, table: np.ndarray) -> np.ndarray:
        counts = table[:, self.domains == "use of care"]
        return np.hstack([table[:, self.domains != "held out"], np.log1p(counts), table[:, self._is_age] ** 2])


def rows(site: Site, known: Covariates, phecode: str) -> Iterator[list[str]]:
    """For all cases, and then for those alone who have a vector of an earlier year."""
    call = f"matched_controls({_COHORT}, without_phecode => '{phecode}', by_vector => {{}})"
    with_vector = (
        f"SELECT case_id AS subject_id, index_date AS cohort_start_date FROM {call.format('true')} WHERE rank = 1"
    )
    everyone = {"template": "phecode_cases", "parameters": {"phecode": phecode, "min_dates": 1}}
    for which, definition in (("all", everyone), ("with a vector", {"query": with_vector})):
        phevec.cohort(site, _COHORT, **definition)
        study = Comparison(site, known, phecode)
        matchings = {
            "none": None,
            "default": study.by_phevec(site, call.format("false")),
            "propensity score": study.by_propensity(),
        }
        matchings |= {} if definition is everyone else {"`by_vector`": study.by_phevec(site, call.format("true"))}
        yield from ([phecode, which, name, *study.cells(controls)] for name, controls in matchings.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("phecodes", nargs="*", metavar="PHECODE", help=f"default: {' '.join(DISEASES)}")
    parser.add_argument("--data", type=Path, required=True, help="the folder of public CDMs")
    parser.add_argument("--cdm", default="meps_a")
    arguments = parser.parse_intermixed_args()
    folder = arguments.folder / arguments.cdm
    if not (folder / "site.toml").exists():
        phevec.init(folder, cdm=arguments.data / arguments.cdm, overrides={"method": "timeline"})
    site = phevec.load_site(folder)
    if Warehouse(site.warehouse).manifest.build is None:
        phevec.build(site)
    if Warehouse(site.warehouse).manifest.served_model is None:
        phevec.train(site)
        phevec.embed(site)
    print(
        "| Phecode | Cases | Matching | Matched | Mean | Largest | Over 0.1 | Held out |", "| --- " * 8 + "|", sep="\n"
    )
    known = Covariates(site)
    for phecode in arguments.phecodes or DISEASES:
        for cells in rows(site, known, phecode):
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
