"""Settings of the build."""

import codecs
import re
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationInfo, field_validator

from phevec.code_spelling import DRUGS, LABS
from phevec.errors import SettingsError
from phevec.etl.phecodes.settings import PhecodeSettings
from phevec.settings import Place, Settings
from phevec.warehouse.settings import WarehouseSettings

VocabularyId = Literal["ICD9CM", "ICD10CM", "ICD10", "ICD9Proc", "ICD10PCS", "CPT4", "HCPCS"]
EventTable = Literal[
    "condition_occurrence", "procedure_occurrence", "observation", "measurement", "device_exposure", "drug_exposure"
]
DateOrder = Literal["day-first", "month-first"]

PASSWORD_VARIABLE = "PHEVEC_CDM_PASSWORD"
RESULTS_PASSWORD_VARIABLE = "PHEVEC_RESULTS_PASSWORD"
DATABASE_FILE = re.compile(r"(jdbc:)?(?P<kind>duckdb|sqlite):(?(1)|//(?:/|$))(?P<file>.*)")
PASSWORD_IN_URL = re.compile(
    r"[?&;:,(]\w*(password|pwd|secret|token)\s*=|://[^/@;?]*:[^/@;?]*@|^jdbc:oracle:\w+:[^@]*/[^@]*@"
    # A password may hold the very signs that end a port.
    r"|://[^/@;?:\[]*:(?!\d+[/;?,:])[^@]*@",
    re.IGNORECASE,
)


class CdmSettings(Settings):
    """Where the OMOP CDM is, and how to read it."""

    location: Place
    """A folder or URL of tables or of MEDS; a zip, SQLite or DuckDB file; catalog://[CATALOG.]SCHEMA; a JDBC URL."""
    vocabulary: Place | None = None
    """Where CONCEPT and its companions are, if not with the other tables: an Athena download, for example."""
    deprivation: Place | None = None
    """A file of person_id and deprivation. Without it, the CDM's table `deprivation` is read if there is one."""
    vocabularies: tuple[VocabularyId, ...] = ()
    """The code systems of source values that do not name their own. ICD10 is WHO's; undeclared, ICD-10 is ICD10CM."""
    table_vocabularies: dict[EventTable, tuple[VocabularyId, ...]] = Field(default_factory=dict)
    """The same for one table, whose values are then codes whatever the other values in it look like."""
    standard_concepts: bool = True
    """Use the standard concept of a condition or procedure that has no ICD, CPT-4 or HCPCS code."""
    drugs_and_tests: bool = False
    """Also make events of drugs and measurements, for timeline and the baselines but not the published methods."""
    drugs: bool | None = None
    """Overrides drugs_and_tests for drugs. With true every method reads them, and with false none does."""
    measurements: bool | None = None
    """The same for measurements."""
    skip_tables: tuple[EventTable, ...] = ()
    """Event tables not to read."""
    subject_splits: bool = True
    """Let a MEDS dataset's own splits decide who trains, validates and tests. [split] decides for anyone unlisted."""
    date_order: DateOrder | None = None
    """How to read 01/02/2020: day-first or month-first. Needed only when no date in the table settles it."""
    encoding: str = "utf-8"
    """The encoding of the CDM's text files, such as cp1252, latin-1 or utf-16."""
    multiline: bool = True
    """Allow line breaks in quoted CSV cells. Without them, several cores can share one large file."""
    jdbc_schema: str | None = None
    """The database schema of the CDM. Needed when several schemas hold its tables."""
    jdbc_vocabulary_schema: str | None = None
    """The database schema of the vocabulary, if it is another."""
    jdbc_user: str | None = None
    """The database user. The password comes from the environment variable PHEVEC_CDM_PASSWORD."""
    jdbc_driver: str | None = None
    """Class of the JDBC driver. It is known for PostgreSQL, SQL Server, Oracle, Redshift, Snowflake, MySQL, MariaDB."""
    jdbc_partitions: int = Field(8, ge=1, le=1024)
    """Ranges of person_id in which each table is read, and so the most connections open at once for it."""

    @property
    def icd10(self) -> VocabularyId:
        """What "ICD-10" means at this site."""
        return "ICD10" if "ICD10" in self.vocabularies and "ICD10CM" not in self.vocabularies else "ICD10CM"

    @property
    def reads_drugs(self) -> bool:
        return self.drugs_and_tests if self.drugs is None else self.drugs

    @property
    def reads_measurements(self) -> bool:
        return self.drugs_and_tests if self.measurements is None else self.measurements

    @property
    def supplementary(self) -> tuple[str, ...]:
        """The vocabularies that are built, but not for the published methods."""
        switches = {DRUGS: self.drugs, LABS: self.measurements}
        return tuple(name for name, switch in switches.items() if self.drugs_and_tests and switch is None)

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            b" ".decode(encoding, errors="replace")
        except LookupError:
            raise ValueError("name a text encoding, such as utf-8, cp1252, latin-1 or utf-16") from None
        return codecs.lookup(encoding).name.removesuffix("-sig")

    @field_validator("location", "vocabulary", "deprivation")
    @classmethod
    def _holds_no_password(cls, place: str | None) -> str | None:
        if place and not place.startswith("/") and PASSWORD_IN_URL.search(place):
            raise ValueError(f"take the password out of the URL; a database's goes in the variable {PASSWORD_VARIABLE}")
        return place


class CheckSettings(Settings):
    """How implausible a build may be and still be published. Each is a share of one source table's rows."""

    max_broken: float = Field(0.01, ge=0, le=1)
    """Rows that are malformed, lack a readable id, date or birth year, or belong to an unknown person."""
    max_implausible: float = Field(0.01, ge=0, le=1)
    """Rows dated before birth, over 125 years after it, or over 60 days after death."""
    max_uncoded: float = Field(0.05, ge=0, le=1)
    """Conditions with an ambiguous code, or with neither a code, a standard concept nor plain words."""
    max_loss: float = Field(0.1, ge=0, le=1)
    """Rows lost since the published build. Set it to 1 for one build to accept a CDM that has really shrunk."""
    tolerated_rows: int = Field(20, ge=0)
    """So many rows never fail a build, whatever their share, unless they are most of their table."""


class ResultsSettings(Settings):
    """The database schema that `phevec push` writes to."""

    jdbc_url: str | None = Field(None, pattern=r"^(jdbc:\w+:|[\w+]+://)")
    """Such as jdbc:postgresql://host/database or jdbc:duckdb:results.duckdb. SQLAlchemy's URLs are taken too."""
    jdbc_schema: str | None = Field(None, pattern=r"^([A-Za-z0-9_$-]+\.)?[A-Za-z_][A-Za-z0-9_]*$")
    """The results schema, or `database.schema`. On a server it must exist. A file's is `main` by default."""
    jdbc_user: str | None = None
    """The database user. The password comes from the environment variable PHEVEC_RESULTS_PASSWORD."""
    jdbc_driver: str | None = None
    """Has no effect: `push` uses no Java."""
    cohort_table: str = Field("phevec_cohort", pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,39}$")
    """A table in OHDSI's cohort layout, created if it is missing. `cohort` is ATLAS's own, whose ids may collide."""
    pgvector: bool = True
    """Where PostgreSQL has this extension, write embeddings as its `vector`, with an index. Otherwise as `real[]`."""
    analysis_id: int = Field(980, ge=1, le=999)
    """FeatureExtraction's id for the covariates of `push --covariates`. No other covariates of a study may have it."""

    @field_validator("jdbc_url")
    @classmethod
    def _holds_no_password(cls, url: str | None) -> str | None:
        if url and PASSWORD_IN_URL.search(url):
            raise ValueError(f"take the password out of the URL, and put it in {RESULTS_PASSWORD_VARIABLE}")
        return url

    @field_validator("jdbc_url")
    @classmethod
    def _starts_at_the_site(cls, url: str | None, info: ValidationInfo) -> str | None:
        if not (found := DATABASE_FILE.fullmatch(url or "")):
            return url
        if not found["file"] or found["file"].startswith((":", "md:", "file:")) or "?" in found["file"]:
            raise ValueError("give the path of the database's file, with no options")
        base = (info.context or {}).get("base", Path.cwd())
        return f"jdbc:{found['kind']}:{Path(base, Path(found['file']).expanduser()).resolve()}"

    def address(self) -> tuple[str, str]:
        """The URL and the schema."""
        schema = self.jdbc_schema or ("main" if DATABASE_FILE.fullmatch(self.jdbc_url or "") else None)
        if self.jdbc_url is None or schema is None:
            raise SettingsError("Name the database in the settings results.jdbc_url and results.jdbc_schema.")
        return self.jdbc_url, schema


class EtlSettings(WarehouseSettings):
    cdm: CdmSettings
    phecodes: PhecodeSettings = Field(default_factory=dict)  # type: ignore[assignment]
    checks: CheckSettings = Field(default_factory=dict)  # type: ignore[assignment]
    results: ResultsSettings = Field(default_factory=dict)  # type: ignore[assignment]
