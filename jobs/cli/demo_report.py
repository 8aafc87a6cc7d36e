"""What `phevec demo` made, and what to try next."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from phevec.analytics.subtypes.summary import Subtyped
from phevec.jobs.run import Ran
from phevec.jobs.site import load_site

QUERIES = {
    "The commonest phecodes": (
        "SELECT phecode, name, count(*) AS people FROM person_phecode JOIN phecode USING (phecode) "
        "GROUP BY ALL ORDER BY people DESC LIMIT 10"
    ),
    "Patient vectors": "SELECT person_id, data_through, n_events, embedding FROM person_embedding LIMIT 5",
    "Patients like person 1": "SELECT * FROM similar_patients(1, 5)",
}


@dataclass(frozen=True)
class Demo:
    site: Path
    ran: Ran
    subtyped: Subtyped

    def __str__(self) -> str:
        site = load_site(self.site)
        lines = [self.ran.summary, "", str(self.subtyped), "", "Every patient and figure here is synthetic. Try these:"]
        for title, query in QUERIES.items():
            lines += ["", f"  # {title}", f"  {shlex.join(['phevec', 'sql', '-c', str(self.site), query])}"]
        lines += [
            "",
            "  # Training curves",
            f"  {shlex.join(['mlflow', 'ui', '--backend-store-uri', site.mlflow.uri])}",
        ]
        return "\n".join([*lines, "", "And open this in a browser. It links every report:", f"  {self.ran.index}"])
