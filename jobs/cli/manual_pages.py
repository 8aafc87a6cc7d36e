"""Write the reference pages from the declarations: `python -m phevec.jobs.cli.manual_pages DOCS_FOLDER`."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from phevec.analytics.cohorts.templates import parameters_of
from phevec.jobs.cli.site_file import toml_value
from phevec.jobs.site import Site
from phevec.modeling.methods import METHODS, method_named
from phevec.query import library
from phevec.settings import Settings
from phevec.warehouse.table import Table
from phevec.warehouse.tables import TABLES

_GENERATED = "Generated from the declarations by `make docs`."


def pages() -> dict[str, str]:
    return {"tables.md": "\n".join(_tables_page()), "settings.md": "\n".join(_settings_page())}


def _tables_page() -> Iterator[str]:
    yield f"# Tables and views\n\n{_GENERATED}\n"
    yield (
        "Each table is a Delta folder under `tables/` in the warehouse. Great Expectations checks its key, its "
        "non-null columns, its listed values and its rules before it is published. "
        "[Querying](sql.md) has examples.\n"
    )
    for table in TABLES.values():
        yield from _table_section(table)
    yield "## Derived views\n"
    views = sorted(set(library.view_names()) - set(library.WHOLE_TABLES))
    yield from _grid(("View", "Shows"), ((f"`{name}`", library.describe(name)) for name in views))
    yield "## Functions\n"
    signatures = ((f"`{library.signature(name)}`", library.describe(name)) for name in library.functions())
    yield from _grid(("Function", "Gives"), signatures)
    yield "## Cohort templates\n"
    for template in library.sql_files("cohorts").values():
        yield f"### {template.name}\n\n{template.description}\n"
        yield from _grid(
            ("Parameter", "Default", "Meaning"),
            (
                (f"`{found['name']}`", found["default"] or "required", found["meaning"])
                for found in parameters_of(template)
            ),
        )


def _table_section(table: Table) -> Iterator[str]:
    yield f"## {table.name}\n"
    views = f" The view `{table.name}` shows the served model, and `{table.view}` every model." * table.every_model
    yield f"{table.row} Filled by `phevec {table.job}`. Key: {', '.join(table.key)}.{views}\n"
    yield from _grid(
        ("Column", "Type", "Meaning"),
        (
            (
                f"`{column.name}`",
                f"`{column.type}`{', nullable' * column.nullable}",
                column.meaning + f" One of: {', '.join(column.values)}." * bool(column.values),
            )
            for column in table.columns
        ),
    )
    if table.rules:
        yield f"Rules: {'; '.join(rule.statement for rule in table.rules)}.\n"


def _settings_page() -> Iterator[str]:
    yield f"# Settings\n\n{_GENERATED}\n"
    yield (
        "Settings live in the site file, which is TOML. An unknown key is refused by name. `--set split.test=0.3` "
        "overrides one for a command. Relative paths start at the site file's folder.\n"
    )
    yield from _grid(("Setting", "Default", "Meaning"), _setting_rows(Site, "", [{}]))
    yield "## Methods\n\nEach method's settings go under `[methods.NAME]`, over those of the preset.\n"
    site = Site.parse({"cdm": {"location": "cdm"}})
    for name in METHODS:
        presets = [site.method_settings(name, preset).model_dump(mode="json") for preset in ("paper", "demo")]
        yield f"### {name}\n"
        yield from _grid(
            ("Setting", "paper", "demo", "Meaning"), _setting_rows(method_named(name).settings, "", presets)
        )


def _setting_rows(
    group: type[Settings], prefix: str, columns: Sequence[Mapping[str, Any]]
) -> Iterator[tuple[str, ...]]:
    for name, (default, meaning) in group.entries().items():
        values = (column.get(name, default) for column in columns)
        yield f"`{prefix}{name}`", *("" if value is None else f"`{toml_value(value)}`" for value in values), meaning
    for name, inner in group.groups().items():
        yield from _setting_rows(inner, f"{prefix}{name}.", [column.get(name) or {} for column in columns])


def _grid(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    for row in (header, ("---",) * len(header), *rows):
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
    yield ""


if __name__ == "__main__":
    for file_name, text in pages().items():
        Path(sys.argv[1], file_name).write_text(text, encoding="utf-8")
