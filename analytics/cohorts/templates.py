"""The cohort queries in sql/cohorts. Each lists its parameters in its heading, as `:name = default  Meaning`."""

import re

from phevec.errors import SettingsError
from phevec.query.library import SqlFile, sql_files
from phevec.query.statements import Parameters, Script

_PARAMETER = re.compile(r":(?P<name>\w+)(?: = (?P<default>\S+))?  (?P<meaning>.*)")


def template_script(name: str, parameters: Parameters | None) -> Script:
    templates = sql_files("cohorts")
    template = templates.get(file_name(name))
    if template is None:
        listed = (f"  {known.name}: {known.description}" for known in templates.values())
        raise SettingsError("\n".join([f"There is no template {name}. Choose from:", *listed]))
    declared = {found["name"]: found["default"] for found in parameters_of(template)}
    defaults = {name: None if default == "NULL" else default for name, default in declared.items() if default}
    values = defaults | dict(parameters or {})
    faults = [f"needs {name}" for name in declared if name not in values]
    faults += [f"has no {name}" for name in values if name not in declared]
    if faults:
        listed = (f"  {found[0][1:]}" for found in parameters_of(template))
        raise SettingsError(
            "\n".join([f"The template {template.name} {' and '.join(faults)}. --param takes:", *listed])
        )
    return Script(template.code, values)


def phecode_of_cases(name: str | None, parameters: Parameters | None) -> str | None:
    """The disease, if the template is `phecode_cases`."""
    return str(parameters["phecode"]) if parameters and file_name(name or "") == "phecode_cases" else None


def file_name(name: str) -> str:
    return name.lower().replace("-", "_")


def parameters_of(template: SqlFile) -> list[re.Match[str]]:
    return [found for line in template.heading if (found := _PARAMETER.fullmatch(line))]
