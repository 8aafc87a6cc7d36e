"""`phevec explain`: list the codes that most move a person's or a subtype's similarity or risk."""

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.explanation import Explained, Question, answer
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike

ARGUMENTS: dict[str, dict] = {
    "person_id": {"nargs": "?", "metavar": "PERSON_ID"},
    "--subtype": {"metavar": "PHECODE:N", "help": "explain a subtype instead of a person"},
    "--like": {"metavar": "PERSON_ID", "help": "the similarity to this person"},
    "--risk": {"metavar": "TARGET", "help": "the risk of this phecode or outcome; in a study, OUTCOME@DAYS"},
    "--task": {"help": "the task or study whose probe gives the risk; default: onset"},
    "--model": {},
    "--top": {"type": "int", "metavar": "N", "help": "default: 15"},
}
IS_RECORDED = False


def explain(
    site: SiteLike = "site.toml",
    person_id: int | None = None,
    *,
    subtype: str | None = None,
    like: int | None = None,
    risk: str | None = None,
    task: str = "onset",
    model: str | None = None,
    top: int = 15,
) -> Explained:
    """Explain one person, or a `subtype` such as `153:2`.

    The score is the `risk` of a target of `task`; or the similarity to the person `like`; or else a person's
    similarity to their own vector, and a subtype's members' to their subtype.
    """
    question, context = Question(person_id, subtype, like, risk, top), Context(site)
    loaded, probe = context.model(model), None
    if risk is not None:
        from phevec.analytics.evaluation.kept_probes import probe_of

        probe = probe_of(context.registry, loaded.version, context.warehouse.manifest, task, risk)
    return answer(question, context.warehouse, loaded, probe, Disclosure(context.site.min_cell_size), _packaged_name)


def _packaged_name(code: str) -> str | None:
    from phevec.etl.build.code_names import name_of

    return name_of(code)
