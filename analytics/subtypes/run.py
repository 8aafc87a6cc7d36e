"""One run of `phevec subtypes`: encode the cases, analyse each disease, and stage the tables."""

import logging
import secrets
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.tasks.outcome import Outcome
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.settings import AnalyticsSettings
from phevec.analytics.subtypes.analysis import Analysis, analyse
from phevec.analytics.subtypes.encoded_cases import EncodedCases
from phevec.analytics.subtypes.explorer.section import Provenance, section
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.analytics.subtypes.rows import result_row
from phevec.analytics.subtypes.selection import Request, Selection, select
from phevec.analytics.subtypes.stored import StoredSubtypes
from phevec.analytics.subtypes.summary import Finding, finding_of, log_to
from phevec.errors import NotReady
from phevec.modeling.serving.model_table import result_of
from phevec.modeling.serving.registry import LoadedModel, Registry
from phevec.modeling.serving.run import Run
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.build import CODE_EVENT, PERSON, PERSON_PHECODE
from phevec.warehouse.tables.subtypes import STRATUM_ASSIGNMENT, SUBTYPE_ASSIGNMENT, SUBTYPE_RESULT

log = logging.getLogger(__name__)


@dataclass
class SubtypeRun:
    job: Publication
    site: AnalyticsSettings
    registry: Registry
    loaded: LoadedModel
    figures: Path | None = None
    """A folder in which each figure is also saved."""
    subtypes: dict[str, FrozenSubtypes] = field(default_factory=dict)
    """By phecode, fitted or loaded."""
    findings: dict[str, Finding] = field(default_factory=dict)

    @property
    def stored(self) -> StoredSubtypes:
        return StoredSubtypes(self.registry, self.loaded)

    def stage(self, request: Request) -> None:
        job, settings, model_id = self.job, self.site.subtypes, self.loaded.model_id
        job.require_unedited([PERSON, CODE_EVENT, PERSON_PHECODE])
        result = result_of("subtypes", *self.loaded, job.build)
        available = self.stored.phecodes() if request.assign and not request.pinned else None
        if available == []:
            raise NotReady(f"No subtypes are stored with {model_id}. Run `phevec subtypes` without --assign first.")
        selection = select(job.db, request, settings.min_cases, available)
        if request.assign:
            self.subtypes = self.stored.to_assign(selection.diseases, job.build, request.pinned)
        else:
            selection = selection.with_cases()
        outcomes = self._outcomes(request, selection)
        params = {"model_id": model_id, "build_id": job.build.build_id, "job_id": job.job_id, "assign": request.assign}
        with self.registry.run("subtypes", params | settings.model_dump(mode="json")) as run:
            self._stage_tables(selection, outcomes, run)
        pin = request.pinned or f"{job.job_id}-{secrets.token_hex(2)}"
        if request.pinned is None:
            self.stored.pin(pin, self.subtypes)
        job.record(result.model_copy(update={"subjects": tuple(self.findings), "fitted_by": pin}))

    def _outcomes(self, request: Request, selection: Selection) -> dict[str, list[str]]:
        """By disease."""
        if request.assign and not request.outcomes and self.job.warehouse.has(SUBTYPE_RESULT):
            query = "SELECT phecode, outcomes FROM {subtype_result} WHERE model_id = {model_id}"
            return dict(self.job.db.sql(query, model_id=self.loaded.model_id).fetchall())
        asked = {outcome.id: outcome for outcome in map(Outcome.parse, request.outcomes)}
        for outcome in asked.values():
            # It refuses an unknown one, before anything is encoded.
            outcome.name(StudyData(self.job.db))
        return {phecode: list(asked) for phecode in selection.diseases}

    def _stage_tables(self, selection: Selection, outcomes: dict[str, list[str]], run: Run) -> None:
        db, settings, minimum = self.job.db, self.site.subtypes, self.site.min_cell_size
        log.info("Getting the cases' vectors from %s", self.loaded.model_id)
        landmarks = {code: (self.subtypes.get(code) or settings).landmark_years for code in selection.diseases}
        encoded = EncodedCases(selection, self.loaded.model, landmarks, settings, outcomes, self.job.build.as_of)
        analyses = (
            analyse(disease, cases, selection.catalogue, settings, minimum, self.subtypes.get(disease.phecode))
            for disease, cases in encoded
        )
        results = db.keep_all(self._record(one, selection.n_cases, encoded, run) for one in analyses)
        assigned = db.keep_all(encoded.assigned({code: subtypes.mixture for code, subtypes in self.subtypes.items()}))
        verdicts = results.select("analysis_id, model_id, build_id, phecode, verdict, flagged")
        replace = {"model_id": [self.loaded.model_id], "phecode": list(self.findings)}
        self.job.stage(SUBTYPE_RESULT, results, replace=replace)
        self.job.stage(SUBTYPE_ASSIGNMENT, assigned.join(verdicts, "phecode"), replace=replace)
        rules = {code: subtypes.strata.rule for code, subtypes in self.subtypes.items() if subtypes.strata}
        strata = db.keep_all(encoded.stratified(rules)).join(verdicts, "phecode") if rules else pa.table({})
        self.job.stage(STRATUM_ASSIGNMENT, strata, replace=replace)

    def _record(self, analysis: Analysis, n_cases: dict[str, int], encoded: EncodedCases, run: Run) -> pa.Table:
        """Keep the disease's subtypes and finding, and return its row of `subtype_result`."""
        phecode, build, minimum = analysis.disease.phecode, self.job.build, self.site.min_cell_size
        analysis_id = f"{self.job.job_id}-{self.loaded.model_id}-{phecode}"
        if phecode not in self.subtypes:
            self.subtypes[phecode] = analysis.frozen(analysis_id, build.phecode_map_hash)
        provenance = Provenance(
            analysis_id=analysis_id,
            model_id=self.loaded.model_id,
            build_id=build.build_id,
            analysed_at=self.job.started,
            fitted_by=self.subtypes[phecode].analysis_id,
            n_cases=n_cases[phecode],
            n_assigned=encoded.n_encoded[phecode],
            min_cell_size=minimum,
            synthetic=build.synthetic,
            years_accumulate=self.loaded.model.encoder.years_accumulate,
            external_dates=encoded.dates_note(phecode, analysis.settings.landmark_years, Disclosure(minimum)),
        )
        self.findings[phecode] = finding_of(analysis, minimum, provenance.external_notes)
        log_to(run, analysis, minimum)
        page = {"page": section(analysis, provenance, self.figures), "page_cell_size": minimum}
        return result_row(analysis, vars(provenance) | page)
