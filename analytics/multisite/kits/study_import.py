"""Make a kit's studies this site's: under its own cohorts' ids, and under names that no local study has."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from phevec.analytics.evaluation.kept_probes import keep_as_latest, latest_probes
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.risks import withdraw_risks
from phevec.analytics.evaluation.studies.question import known_study, recorded_study, require_study_name
from phevec.analytics.evaluation.tasks.cohort_study import question_of
from phevec.analytics.multisite.kits.kit import Kit
from phevec.analytics.multisite.kits.studies import Pairs
from phevec.analytics.multisite.validation.site import ValidationSite
from phevec.errors import SettingsError
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.warehouse.publish import Publication

Renames = Mapping[str, str] | Iterable[tuple[str, str]]


class StudyImport:
    def __init__(self, kit: Kit, cohorts: Pairs, renames: Renames) -> None:
        self._kit, self.cohorts = kit, kit.local_cohorts(cohorts)
        self._names = {name: name for name in kit.questions} | {old: new.strip() for old, new in dict(renames).items()}
        for old, new in self._names.items():
            if old not in kit.questions:
                raise SettingsError(f"The kit has no study {old!r}. It has {', '.join(kit.questions) or 'none'}.")
            require_study_name(new)
        if len(set(self._names.values())) < len(self._names):
            raise SettingsError("Two of the kit's studies would have one name. Give each its own with --rename.")
        self.imported: list[str] = []
        """The local names of the studies that are ready."""
        self.notes: list[str] = []

    def run(self, job: Publication, site: ValidationSite, registry: Registry, version: ModelVersion) -> None:
        """A study that was imported on the same cohorts is left as it is, with any recalibration."""
        new, has_withdrawn = [], False
        for theirs, name in self._names.items():
            question, held = self._kit.questions[theirs], latest_probes(registry, version, name)
            is_ours = held and held.origin.kit == self._source(theirs) and not recorded_study(job, name)
            if not is_ours and (held or known_study(job, registry, name)):
                self.notes.append(
                    f"The study {theirs} is skipped, since this site has its own called {name}. To have both, add "
                    f"`--rename {theirs}=NEW {self.cohorts.options(question)}`."
                )
                continue
            probes = self._localised(job, site, version, theirs) if self.cohorts.covers(question) else None
            if held and not (probes and _differs(job, held, probes)):
                self.notes.append(f"The study {name} was imported before, and stays as it is.")
            elif probes is None:
                self.notes.append(self.cohorts.request(question))
                continue
            else:
                if any((one.model_id, one.task) == (version.model_id, name) for one in job.manifest.of_kind("risks")):
                    has_withdrawn = bool(withdraw_risks(job, version.model_id, name, (), None))
                new.append(probes)
                self.notes += self.cohorts.differences(site.data, question)
                self.notes += [f"The study {name} starts afresh on these cohorts, with no risks."] if held else []
                self.notes.append(
                    f"The study {name} is ready for `phevec predict {name}`. Its risks are the other site's: test "
                    f"them with `phevec study {name} --check`, and fit them to this one with --recalibrate."
                )
            self.imported.append(name)
        if has_withdrawn:
            job.publish()
        for probes in new:
            keep_as_latest(registry, version, probes)

    def _source(self, study: str) -> str:
        return f"{self._kit.id}/{study}"

    def _localised(self, job: Publication, site: ValidationSite, version: ModelVersion, study: str) -> Probes:
        probes, name = self.cohorts.as_the_sites(self._kit.probes[study]), self._names[study]
        question = question_of(probes.origin.settings).model_copy(update={"name": name})
        origin = {
            "model_id": version.model_id,
            "analysis_id": job.job_id,
            "task": name,
            # The kit's own site cannot tell which of its entries the study has seen.
            "index_date": site.build.last_day if site.made(self._kit) else None,
            "settings": probes.origin.settings.model_copy(
                update={"question": question, "min_cell_size": site.disclosure.minimum}
            ),
            "kit": self._source(study),
        }
        return replace(probes, origin=probes.origin.model_copy(update=origin))


def _differs(job: Publication, held: Probes, offered: Probes) -> bool:
    """Whether other cohorts are named now, or the same ids have been given to other people."""
    question = question_of(held.origin.settings)
    is_redefined = job.manifest.redefined_since(held.origin.analysis_id, question.cohorts)
    return bool(is_redefined) or question != question_of(offered.origin.settings)
