"""`timeline` against the baselines on public data: every figure that docs/results.md gives for it.

    python -m benchmarks.timeline DIR --data PUBLIC_DATA [nhds] [nhanes] [nafld] [meps] [adapted]

The studies, probes and bootstrap are those of `phevec evaluate`. A figure is the mean over seeds, on test people.
Differences are paired, with 95% intervals. Models and scores are kept in DIR/kept, so an interrupted run goes on:
delete that folder after a change of code.
"""

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import phevec
from benchmarks.studies import Collected, Draws, collected, mean_auroc, own_probes, trained, within_five_years
from phevec.analytics.evaluation.metrics.bootstrap import interval
from phevec.analytics.evaluation.similarity.comparison import Similarity
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.jobs.context import Context
from phevec.jobs.site import Site
from phevec.modeling.model import Model
from phevec.warehouse.store import Warehouse

_LABELLED, _REPEATS, _LOCAL_PEOPLE = 1000, 5, 2000
_ENTRY = date(1999, 12, 31)
"""Of everyone in nhanes and nafld."""

Scoring = Callable[[Model], Draws]


@dataclass(frozen=True)
class Bench:
    folder: Path
    data: Path
    seeds: int
    earlier: Sequence[Path]

    def site(self, name: str, settings: Mapping[str, object] | None = None) -> Site:
        if not (self.folder / name / "site.toml").exists():
            phevec.init(self.folder / name, cdm=self.data / name)
        site = phevec.load_site(self.folder / name, settings)
        if Warehouse(site.warehouse).manifest.build is None:
            phevec.build(site)
        return site

    def model(self, name: str, fit: Callable[[], Model]) -> Model:
        if not (folder := self.folder / "kept" / name).exists():
            started = time.process_time()
            fit().save(folder)
            print(f"Trained {name} in {time.process_time() - started:.0f} CPU seconds", flush=True)
        return Model.load(folder)

    def scores(self, name: str, scoring: Scoring, fit: Callable[[], Model]) -> Draws:
        """`name` is that of the model, then a dot and that of the scoring."""
        if not (file := self.folder / "kept" / f"{name}.npz").exists():
            np.savez(file, **scoring(self.model(name.partition(".")[0], fit)))  # type: ignore[arg-type]
        return dict(np.load(file))

    def compare(self, site: Site, name: str, scoring: Scoring, baselines: Sequence[str], **settings: Any) -> None:
        """`name` is that of the data and the settings, then a dot and that of the scoring."""
        variant, measure = name.split(".")
        own = [
            self.scores(
                f"{variant}-{seed}.{measure}", scoring, partial(trained, site, "timeline", seed=seed, **settings)
            )
            for seed in range(self.seeds)
        ]
        for method in baselines:
            fit = partial(trained, site, method)
            _report(
                variant, own, method, [self.scores(f"{variant.partition('-')[0]}-{method}.{measure}", scoring, fit)]
            )


def nhds(bench: Bench) -> None:
    site = bench.site("nhds")
    study = cache(lambda: collected(phevec.load_site(site, {"evaluate.max_phecodes": 40}), "phenotyping"))
    bench.compare(site, "nhds.neighbours", partial(_neighbours, site), ["tf-idf"])
    bench.compare(site, "nhds.all", lambda model: _all_labels(study(), model), ["counts", "boosting"])
    withheld = [target.id for target in study().study.labels.targets]
    bench.compare(site, "nhds-withheld.few", partial(_few_labels, study()), ["counts"], withheld=withheld)


def nhanes(bench: Bench) -> None:
    site = bench.site("nhanes")
    study = within_five_years(site, _ENTRY, ["death"], {"a cycle after 2011": "site > '2011'"})
    bench.compare(site, "nhanes.all", partial(_all_labels, study), ["boosting", "counts"])
    bench.compare(site, "nhanes.neighbours", neighbours := partial(_neighbours, site), ["tf-idf"])
    if bench.earlier:
        own = [dict(np.load(bench.folder / "kept" / f"nhanes-{seed}.neighbours.npz")) for seed in range(bench.seeds)]
        _report("nhanes", own, "earlier", [neighbours(Model.load(folder)) for folder in bench.earlier])
    bench.compare(site, "nhanes-withheld.few", partial(_few_labels, study), ["boosting"], withheld=["death"])


def nafld(bench: Bench) -> None:
    site = bench.site("nafld")
    study = within_five_years(site, _ENTRY, ["death", "phecode:428", "phecode:250", "phecode:401", "phecode:433"], {})
    bench.compare(site, "nafld.all", partial(_all_labels, study), ["counts", "boosting"])


def meps(bench: Bench) -> None:
    site = bench.site("meps_a")
    onset, outcomes = collected(site, "onset"), collected(site, "outcomes")
    external = collected(bench.site("meps_b"), "onset", like=onset)

    def scoring(model: Model) -> Draws:
        (by_outcome,) = own_probes(outcomes, model)
        found = {"onset at meps_b": mean_auroc(external.frozen_probes(onset, model, everyone=True))}
        return found | {target: by_outcome[target] for target in ("emergency-visit", "emergency-admission")}

    bench.compare(site, "meps.all", scoring, ["counts"])


def adapted(bench: Bench, scored: str = "test") -> None:
    """A model of region 1, at a site of 2,000 people from region 3. They alone adapt it and fit its probes."""
    site = bench.site("nhds", {"evaluate.max_phecodes": 40, "evaluate.min_train_cases": 20})
    local = f"""person_id IN (
      SELECT person_id FROM {{person}} WHERE site = '3' ORDER BY md5(person_id::VARCHAR) LIMIT {_LOCAL_PEOPLE})"""
    query = f"""SELECT * REPLACE (CASE WHEN {local} THEN split ELSE 'test' END AS split) FROM {{person}}
      WHERE site = '3' AND CASE WHEN {local} THEN split <> 'test' ELSE split = '{scored}' END"""
    scoring = partial(_all_labels, collected(site, "phenotyping", people=lambda data: data.db.keep(data.sql(query))))
    found: dict[str, list[Draws]] = {"frozen": [], "from-nothing": [], "adapted": []}
    for seed in range(bench.seeds):
        fit = partial(trained, site, "timeline", seed=seed)
        parent = bench.model(f"frozen-{seed}", partial(fit, "site = '1'"))
        for name, own in found.items():
            local_fit = partial(fit, local, parent if name == "adapted" else None)
            own.append(bench.scores(f"{name}-{seed}.{scored}", scoring, local_fit))
    for name in ("frozen", "from-nothing"):
        _report("adapted", found["adapted"], name, found[name])


def _all_labels(study: Collected, model: Model) -> Draws:
    (found,) = own_probes(study, model)
    return {f"mean AUROC of {len(found)}": mean_auroc(found)}


def _few_labels(study: Collected, model: Model) -> Draws:
    """A quarter of each draw of people chooses the penalty."""
    people = np.random.default_rng(0).permutation(study.study.split("train", "validation"))
    draws = people[: _REPEATS * _LABELLED].reshape(_REPEATS, -1)
    found = own_probes(study, model, [(drawn[_LABELLED // 4 :], drawn[: _LABELLED // 4]) for drawn in draws])
    return {f"with {_LABELLED:,} labels": np.mean(list(map(mean_auroc, found)), axis=0)}


def _neighbours(site: Site, model: Model) -> Draws:
    with Context(site).publishing("benchmark") as job:
        found = Similarity(StudyData.of(job), None, site.evaluate).measure(model)
    return {f"neighbours: {target.id}": draws for (target, category), draws in found.items() if category is None}


def _report(variant: str, own: Sequence[Draws], against: str, theirs: Sequence[Draws]) -> None:
    for measure in own[0]:
        ours, other = (np.mean([draws[measure] for draws in side], axis=0) for side in (own, theirs))
        gain = "{:+z.4f} ({:+z.4f} to {:+z.4f})".format(*interval(ours - other))
        seeds = ", ".join(f"{draws[measure][0]:.3f}" for draws in own)
        print(f"| {variant}, {measure} | {ours[0]:.3f} ({seeds}) | {against} {other[0]:.3f} | {gain} |", flush=True)


def main() -> None:
    parts: dict[str, Callable[[Bench], None]] = {part.__name__: part for part in (nhds, nhanes, nafld, meps, adapted)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", type=Path, required=True, help="the folder of the public CDMs")
    parser.add_argument("--seeds", type=int, default=3)
    earlier = "the folder of another model's three files, such as phevec 0.1's, to compare neighbours with on nhanes"
    parser.add_argument("--earlier", type=Path, action="append", default=[], help=earlier)
    arguments = parser.parse_intermixed_args()
    print("| Measure | timeline (each seed) | Baseline | Difference |\n| --- | --- | --- | --- |")
    for name in arguments.parts:
        parts[name](Bench(arguments.directory, arguments.data, arguments.seeds, arguments.earlier))


if __name__ == "__main__":
    main()
