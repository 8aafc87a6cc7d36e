"""`timeline` against `counts`, with its default settings and with one part taken out at a time.

    python -m benchmarks.timeline DIR --data PUBLIC_DATA [nhds] [meps] [icd10]

The studies, probes and bootstrap are those of `phevec evaluate`. Differences are paired, with 95% intervals.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path

import numpy as np

import phevec
from benchmarks.studies import Collected, collected, mean_auroc, own_probes, trained
from phevec.analytics.evaluation.metrics.bootstrap import interval
from phevec.etl.synth import write_cdm
from phevec.jobs.site import Site
from phevec.modeling.model import Model
from phevec.warehouse.store import Warehouse

ABLATIONS = {
    "default": {},
    "no hidden-code loss": {"hidden_weight": 0},
    "no onset loss": {"onset_weight": 0},
    "no phecodes-only histories": {"phecodes_only_share": 0},
    "no parents or phecodes": {"kind": "codes"},
}
_LABELLED, _REPEATS, _SYNTHETIC_PEOPLE = 1000, 3, 25_000


def nhds(folder: Path, data: Path) -> None:
    site = _built(folder / "nhds", data / "nhds", {"evaluate.max_phecodes": 40})
    study = collected(site, "phenotyping")
    people = np.random.default_rng(0).permutation(study.study.split("train", "validation"))
    samples = [
        (drawn[_LABELLED // 4 :], drawn[: _LABELLED // 4])
        for drawn in people[: _REPEATS * _LABELLED].reshape(_REPEATS, -1)
    ]

    def scores(model: Model) -> dict[str, np.ndarray]:
        everyone, *few = own_probes(study, model, [None, *samples])
        return {
            "Hidden codes": mean_auroc(everyone),
            "1,000 labelled people": np.mean(list(map(mean_auroc, few)), axis=0),
        }

    counts = scores(trained(site, "counts"))
    for name, model in _variants(site, ("default", "no parents or phecodes")):
        _report(name, scores(model), counts)


def meps(folder: Path, data: Path) -> None:
    site, other = (_built(folder / name, data / name) for name in ("meps_a", "meps_b"))
    onset, outcomes = collected(site, "onset"), collected(site, "outcomes")
    external = collected(other, "onset", like=onset)

    def scores(model: Model) -> dict[str, np.ndarray]:
        (by_outcome,) = own_probes(outcomes, model)
        found = {"Onset at meps_b": mean_auroc(external.frozen_probes(onset, model, everyone=True))}
        return found | {target: by_outcome[target] for target in ("emergency-visit", "emergency-admission")}

    counts = scores(trained(site, "counts"))
    for name, model in _variants(site, ("default", "no hidden-code loss", "no onset loss", "no parents or phecodes")):
        _report(name, scores(model), counts)


def icd10(folder: Path, _: Path) -> None:
    for seed, (name, switch) in enumerate({"icd9": date(2015, 10, 1), "icd10": date(2000, 1, 1)}.items()):
        write_cdm(folder / name / "cdm", persons=_SYNTHETIC_PEOPLE, seed=seed, icd10_from=switch)
    before = _built(folder / "icd9", folder / "icd9" / "cdm", as_of=date(2015, 9, 30))
    after = _built(folder / "icd10", folder / "icd10" / "cdm")
    home = collected(before, "onset")
    there: Collected = collected(after, "onset", like=home)
    (local,) = own_probes(there, trained(after, "timeline"))
    for name, model in _variants(before, ("default", "no phecodes-only histories", "no parents or phecodes")):
        (refitted,) = own_probes(there, model)
        found = {"Frozen probes": mean_auroc(there.frozen_probes(home, model)), "Refitted probes": mean_auroc(refitted)}
        _report(name, found, dict.fromkeys(found, mean_auroc(local)))


def _built(folder: Path, cdm: Path, settings: dict[str, object] | None = None, as_of: date | None = None) -> Site:
    if not (folder / "site.toml").exists():
        phevec.init(folder, cdm=cdm)
    site = phevec.load_site(folder, settings)
    if Warehouse(site.warehouse).manifest.build is None:
        phevec.build(site, as_of=as_of)
    return site


def _variants(site: Site, names: Sequence[str]) -> Iterator[tuple[str, Model]]:
    for name in names:
        started = time.process_time()
        model = trained(site, "timeline", **ABLATIONS[name])
        yield f"{name} ({time.process_time() - started:.0f} CPU-s)", model


def _report(variant: str, found: dict[str, np.ndarray], baseline: dict[str, np.ndarray]) -> None:
    for task, draws in found.items():
        gain = "{:+z.3f} ({:+z.3f} to {:+z.3f})".format(*interval(draws - baseline[task]))
        print(f"| {task} | {variant} | {draws[0]:.3f} | {baseline[task][0]:.3f} | {gain} |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (nhds, meps, icd10)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", type=Path, required=True, help="the folder of nhds, meps_a and meps_b")
    arguments = parser.parse_intermixed_args()
    print("| Task | Model | Mean AUROC | Baseline | Difference |\n| --- | --- | --- | --- | --- |")
    for name in arguments.parts:
        parts[name](arguments.directory, arguments.data)


if __name__ == "__main__":
    main()
