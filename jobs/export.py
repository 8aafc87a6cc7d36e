"""`phevec export`: write a model, its probes and its subtypes as a kit for other sites."""

from dataclasses import dataclass
from pathlib import Path

from phevec.analytics.multisite.archive import is_kit, pack
from phevec.analytics.multisite.destination import replace_file, require_replaceable_file
from phevec.analytics.multisite.examination import TASKS, SiteExamination
from phevec.analytics.multisite.host import Host, name_of
from phevec.analytics.multisite.kit import Kit
from phevec.analytics.multisite.model_card import model_card
from phevec.analytics.multisite.shareable import require_shareable, shareable, stored_probes, stored_subtypes
from phevec.jobs.context import Context
from phevec.jobs.evaluate import source_of
from phevec.jobs.site import SiteLike
from phevec.modeling.serving.model_table import require_unseen_test_people

ARGUMENTS = {"kit": {"metavar": "KIT", "help": "the zip file to write"}, "--model": {}}

_CARD = "MODEL_CARD.md"


@dataclass(frozen=True)
class Exported:
    kit: Path
    kit_id: str
    model_id: str
    tasks: tuple[str, ...]
    """Those that it has probes for."""
    phecodes: tuple[str, ...]
    """Those that it has subtypes of."""

    def __str__(self) -> str:
        return "\n".join(
            [
                f"Wrote {self.kit}: {self.model_id}, as {self.kit_id}.",
                f"  Probes: {', '.join(self.tasks) or 'none. `phevec evaluate` fits them'}.",
                f"  Subtypes: {', '.join(self.phecodes) or 'none. `phevec subtypes` fits them'}.",
                f"{_CARD} inside it says what it holds. Other sites run `phevec validate {self.kit.name} --out DIR`.",
            ]
        )


def export(site: SiteLike = "site.toml", kit: str | Path = "kit.zip", *, model: str | None = None) -> Exported:
    """Write a model, its probes and subtypes, and its figures on this site's test people, as one zip file."""
    context = Context(site)
    site, warehouse, registry, (version, loaded) = (
        context.site,
        context.warehouse,
        context.registry,
        context.model(model),
    )
    file = Path(kit).expanduser().resolve()
    require_shareable(registry, version, loaded, warehouse.build, site.min_cell_size)
    require_replaceable_file(file, is_kit, "kit")
    with context.publishing("export") as job:
        build = warehouse.build
        require_unseen_test_people(version.model_id, loaded, build)
        home = Host(site, name_of(site), source_of(job), build)
        probes, subtypes = stored_probes(registry, version, build), stored_subtypes(registry, version, loaded, build)
        whole = Kit(home.describe(version.model_id), loaded, probes, subtypes)
        tasks = [task for task in TASKS if any(name.startswith(task) for name in probes)]
        reference = SiteExamination(whole, home, is_internal=True).run(tasks, list(subtypes), None)
    shared = shareable(whole, reference, home.release)
    kit_id, content = pack(shared.to_files() | {_CARD: model_card(shared, reference).encode()})
    replace_file(file, content)
    return Exported(file, kit_id, version.model_id, tuple(shared.probes), tuple(shared.subtypes))
