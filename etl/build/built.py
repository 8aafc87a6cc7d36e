"""What a build reports. It imports no Spark, so a refresh with nothing to do starts none."""

from dataclasses import dataclass, replace

from phevec.etl.build import row_outcomes
from phevec.etl.build.findings import CdmFindings
from phevec.etl.build.listings import hidden, listing
from phevec.warehouse.manifest import Build
from phevec.warehouse.out_of_date import OutOfDate, out_of_date, stale_listing
from phevec.warehouse.store import Warehouse


@dataclass(frozen=True)
class Built:
    build: Build
    findings: CdmFindings
    events_per_year: dict[int, int]
    min_cell_size: int
    departures: dict[int, int]
    """By cohort, the members who have left the CDM."""
    stale: tuple[OutOfDate, ...] = ()
    map_notice: str = ""
    """What an earlier edition of the phecode map misses."""

    def as_published(self, warehouse: Warehouse) -> "Built":
        owed = tuple(stale for stale in out_of_date(warehouse.manifest) if stale.commands)
        return replace(self, build=warehouse.build, stale=owed)

    @property
    def n_people(self) -> int:
        return self.findings.audit["person"][row_outcomes.KEPT]

    @property
    def n_events(self) -> int:
        return sum(self.events_per_year.values())

    def __str__(self) -> str:
        people = f"{self.n_people:,} {'synthetic ' if self.build.synthetic else ''}people"
        years = {str(year): hidden(n, self.min_cell_size) for year, n in self.events_per_year.items()}
        return "\n\n".join(
            [
                f"Built {self.build.build_id}: {people}, {self.n_events:,} events, phecodes {self.build.phecodes}.",
                listing("Events per year", years),
                self.findings.text(self.min_cell_size),
                *(
                    f"Cohort {number} lost {n:,} of its members, who left the CDM."
                    for number, n in self.departures.items()
                ),
                *([self.map_notice] if self.map_notice else []),
                *([stale_listing(self.stale)] if self.stale else []),
            ]
        )
