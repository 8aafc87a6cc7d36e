"""Train every method at the demo preset on one CDM, evaluate them together, and print Markdown tables.

    python benchmarks/compare.py DIR --cdm LOCATION --task onset --task outcomes

Models already in DIR with the same settings are reused, so an interrupted run goes on.
"""

import argparse
import logging
import tomllib
from pathlib import Path

import pandas as pd
from tabulate import tabulate

import phevec
from phevec.analytics.evaluation.comparison.compare import BASELINES
from phevec.jobs.site import Site, load_site
from phevec.modeling.methods import METHODS, method_named
from phevec.modeling.serving.registry import Registry
from phevec.warehouse.store import Warehouse


def model_of(site: Site, method: str, tokens: str) -> str:
    registry = Registry(site.mlflow)
    for version in reversed(registry.versions(method)):
        model = registry.load(version)
        if (model.vocabulary.kind, model.settings) == (
            method_named(method).reads(tokens),
            site.method_settings(method),
        ):
            return version.model_id
    return phevec.train(load_site(site, {"tokens": tokens}), method).model.model_id


def table(figures: pd.DataFrame) -> str:
    rows = []
    for _, own in figures.groupby("model_id"):
        overall = own[own["target"].isna() & own["factor"].isna()].fillna({"against": ""})
        by_name = overall.set_index(["name", "against"])
        method, tokens = own.iloc[0][["method", "tokens"]]
        verdicts = own.query("name == 'auroc' and against == 'counts'")["verdict"]
        rows.append(
            {
                "Method": f"`{method}`" + ("" if tokens in ("codes", "lineage") else f" on {tokens}"),
                "Mean AUROC": _with_interval(by_name.loc["mean_auroc", ""], ".3f"),
                "Less `counts`": _with_interval(by_name.loc["mean_auroc", "counts"], "+z.3f") if len(verdicts) else "",
                "Better, worse": f"{(verdicts == 'better').sum()}, {(verdicts == 'worse').sum()}"
                if len(verdicts)
                else "",
                "Mean average precision": f"{by_name.loc[('mean_average_precision', ''), 'value']:.3f}",
            }
        )
    rows.sort(key=lambda row: row["Mean AUROC"], reverse=True)
    return tabulate(rows, "keys", tablefmt="github", disable_numparse=True)


def _with_interval(row: pd.Series, style: str) -> str:
    return f"{row['value']:{style}} ({row['lower']:{style}} to {row['upper']:{style}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, help="the site's folder, made if it is missing")
    parser.add_argument("--cdm", required=True)
    parser.add_argument("--task", action="append", default=[])
    parser.add_argument("--method", action="append", help="default: every method")
    parser.add_argument(
        "--on-phecodes", action="append", default=[], metavar="METHOD", help="also train it on phecodes"
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting, in TOML")
    arguments = parser.parse_args()
    logging.getLogger("phevec").addHandler(logging.StreamHandler())
    logging.getLogger("phevec").setLevel(logging.INFO)

    if not (arguments.directory / "site.toml").exists():
        phevec.init(arguments.directory, cdm=arguments.cdm, overrides={"preset": "demo"})
    site = load_site(arguments.directory, tomllib.loads("\n".join(arguments.set)))
    if Warehouse(site.warehouse).manifest.build is None:
        phevec.build(site)
    models = [model_of(site, method, "codes") for method in arguments.method or METHODS if method not in BASELINES]
    models += [model_of(site, method, "phecodes") for method in arguments.on_phecodes]
    for task in arguments.task:
        evaluated = phevec.evaluate(site, task, models=models)
        for (name, protocol), figures in evaluated.figures.groupby(["task", "protocol"]):
            targets = figures["target"].nunique()
            print(f"## {name}, {protocol}, {targets} targets, at {evaluated.index_date}\n\n{table(figures)}\n")
        print(f"Report: {evaluated.report}\n", flush=True)


if __name__ == "__main__":
    main()
