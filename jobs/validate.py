"""`phevec validate`: measure a kit on this site's people, and write what may be sent back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from phevec.analytics.multisite import result_files
from phevec.analytics.multisite.destination import require_replaceable_folder
from phevec.analytics.multisite.examination import SiteExamination, tasks_named
from phevec.analytics.multisite.home import is_at_home
from phevec.analytics.multisite.host import Host, built_for, name_of
from phevec.analytics.multisite.kit import Kit
from phevec.analytics.multisite.result import Result
from phevec.analytics.multisite.summary import site_summary
from phevec.jobs.context import Context
from phevec.jobs.evaluate import source_of
from phevec.jobs.site import SiteLike, load_site
from phevec.modeling.serving.model_table import require_unseen_test_people

ARGUMENTS = {
    "kit": {"metavar": "KIT"},
    "--name": {"metavar": "NAME", "help": "this site's name in the results; default: its folder's"},
    "--out": {"required": True, "metavar": "DIR", "help": "the folder for the results"},
    "--task": {
        "dest": "tasks",
        "action": "append",
        "choices": ["onset", "phenotyping", "outcomes"],
        "help": "default: all",
    },
    "--index-date": {},
}


@dataclass(frozen=True)
class Validated:
    folder: Path
    result: Result = field(repr=False)

    @property
    def ok(self) -> bool:
        """False if the model can represent too little of the site's coding to be scored."""
        return self.result.about.is_scored

    @property
    def problems(self) -> tuple[str, ...]:
        return () if self.ok else self.result.about.notes

    def __str__(self) -> str:
        closing = f"Send {self.folder} and nothing else. {result_files.LISTING} in it lists every figure, for review."
        return f"{site_summary(self.result)}\n{closing}"


def validate(
    site: SiteLike = "site.toml",
    kit: str | Path = "kit.zip",
    *,
    out: str | Path,
    name: str | None = None,
    tasks: Sequence[str] = (),
    index_date: date | None = None,
) -> Validated:
    """Validate a kit on the published build, or a new one if there is none. `name` is this site's, in the results."""
    site = load_site(site, None if name is None else {"multisite.site_name": name})
    tasks, folder = tasks_named(tasks), Path(out).expanduser().resolve()
    opened = Kit.open(kit)
    require_replaceable_folder(folder, result_files.is_result)
    warehouse = built_for(opened, site)
    with Context(site).publishing("validate") as job:
        host = Host(site, name_of(site), source_of(job), warehouse.build)
        if is_internal := is_at_home(opened, host, warehouse.manifest):
            require_unseen_test_people(opened.description.model_id, opened.model, warehouse.build)
        else:
            opened = opened.away_from_home()
        result = SiteExamination(opened, host, is_internal=is_internal).run(tasks, list(opened.subtypes), index_date)
    result_files.write(result, folder)
    return Validated(folder, result)
