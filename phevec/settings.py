"""The base of every group of settings, and the groups that all layers share."""

import ast
import inspect
import re
from collections.abc import Mapping
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator
from pydantic_core import ErrorDetails, to_jsonable_python

from phevec.errors import SettingsError

_S3_CONNECTOR = "org.apache.hadoop:hadoop-aws:3.4.2"
S3_FILESYSTEM = "spark.hadoop.fs.s3.impl"
"""The property by which a session's settings say that it must reach S3."""
TOKEN_VARIABLE = "SPARK_CONNECT_AUTHENTICATE_TOKEN"


def _anchor(value: str, info: ValidationInfo) -> str:
    if "://" in value or value.startswith(("jdbc:", "file:", "dbfs:")):
        return value
    base = (info.context or {}).get("base", Path.cwd())
    return str(Path(base, Path(value).expanduser()).resolve())


Place = Annotated[str, Field(min_length=1), AfterValidator(_anchor)]
"""A URL, or a path. A relative path starts at the site file's folder, so that a scheduler's directory is irrelevant."""


class Settings(BaseModel):
    """Typed, frozen settings. A field's docstring is its entry in the reference and in a new site file."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        validate_default=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], *, section: str = "", base: Path | None = None) -> Self:
        """Check `values`, reporting every fault at once. Values are not echoed: one may be a secret."""
        try:
            return cls.model_validate(values, context={"base": base or Path.cwd()})
        except ValidationError as error:
            raise SettingsError("\n".join(cls._explain(fault, section) for fault in error.errors())) from None

    @classmethod
    def groups(cls) -> dict[str, type["Settings"]]:
        """The fields that are tables of further settings, the required ones first."""
        return {
            name: kind
            for name, field in sorted(cls.model_fields.items(), key=lambda item: not item[1].is_required())
            for kind in (field.annotation, *get_args(field.annotation))
            if isinstance(kind, type) and issubclass(kind, Settings)
        }

    @classmethod
    def entries(cls) -> dict[str, tuple[Any, str]]:
        """The default, or None, and the meaning of each field that is not a group."""
        meanings = cls._docstrings()
        return {
            name: (
                None if field.is_required() else to_jsonable_python(field.get_default(call_default_factory=True)),
                " ".join((field.description or meanings.get(name, "")).split()),
            )
            for name, field in cls.model_fields.items()
            if name not in cls.groups()
        }

    @classmethod
    def _docstrings(cls) -> dict[str, str]:
        """pydantic can read them too, but does so at import, which costs every command a tenth of a second."""
        classes = (kind for kind in reversed(cls.__mro__) if issubclass(kind, Settings))
        return {
            ast.unparse(field.target): ast.literal_eval(after.value)
            for kind in classes
            for field, after in pairwise(ast.parse(inspect.getsource(kind)).body[0].body)  # type: ignore[attr-defined]
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
        }

    @classmethod
    def _explain(cls, fault: ErrorDetails, section: str) -> str:
        path = [str(part) for part in fault["loc"]]
        name = ".".join([section, *path] if section else path)
        if fault["type"] == "missing":
            return f"The setting {name} is required. Add it to the site file."
        if fault["type"] != "extra_forbidden":
            return f"Bad setting {name}: {fault['msg'].removeprefix('Value error, ').rstrip('.')}."
        known = cls._names_under(path[:-1])
        close = get_close_matches(path[-1], known, n=1)
        return f"Unknown setting {name}. " + (f"Did you mean {close[0]}?" if close else f"Known: {', '.join(known)}.")

    @classmethod
    def _names_under(cls, path: list[str]) -> list[str]:
        if path and path[0] in cls.groups():
            return cls.groups()[path[0]]._names_under(path[1:])
        return list(cls.model_fields)


class SparkSettings(Settings):
    """How to start Spark. A session that is already running, as in a notebook, is used as it is."""

    master: str | None = None
    """Spark master URL. By default Spark runs embedded, on every core that has 1 GB of memory beyond the first 4."""
    remote: str | None = None
    """A Spark Connect server, as `sc://HOST:PORT`. By default that of SPARK_REMOTE. It has its own memory and jars."""
    memory: str | None = Field(None, pattern=r"^\d+[mg]$")
    """Heap of the Spark driver, such as `8g`. By default 1,536 MB and 384 for each core in use; on a cluster, 3 GB."""
    small_data: bool | None = None
    """Tune Java for short jobs. Long jobs run slower. By default `phevec build` does so for files of under 150 MB."""
    jars: Place | None = None
    """Folder holding Delta's jars and any JDBC driver, for a closed network. Without it they come from Maven."""
    packages: tuple[str, ...] = ()
    """More Maven coordinates to load, such as a JDBC driver."""
    conf: dict[str, str | int | bool] = Field(default_factory=dict)
    """Further Spark properties, with quoted names."""
    catalog_database: str | None = Field(None, pattern=r"^([\w-]+\.)?[\w-]+$")
    """A database, or `catalog.schema`, in which every publish registers the views and functions."""
    log_level: str = Field("OFF", pattern=r"^(OFF|ERROR|WARN|INFO|DEBUG)$")
    """Spark's own log, on standard error. It is off because Spark quotes row values in its errors."""

    @model_validator(mode="after")
    def _names_one_spark_and_no_token(self) -> Self:
        if "spark.remote" in self.conf or (self.master or "").startswith("sc://"):
            raise ValueError("name a Spark Connect server in the setting spark.remote")
        if self.remote and re.search(
            r"@|;[\w-]*(token|secret|password|authorization)[\w-]*=", self.remote, re.IGNORECASE
        ):
            raise ValueError(f"take the token out of spark.remote, and put it in the variable {TOKEN_VARIABLE}")
        if self.remote and self.master:
            raise ValueError("master and remote both name a Spark. Remove one")
        return self

    def with_s3(self) -> Self:
        """With Hadoop's S3 connector, which must match the Hadoop inside Spark 4.1."""
        connector = () if self.jars or any("hadoop-aws" in name for name in self.packages) else (_S3_CONNECTOR,)
        conf = {S3_FILESYSTEM: "org.apache.hadoop.fs.s3a.S3AFileSystem"}
        return self.model_copy(update={"packages": (*self.packages, *connector), "conf": {**conf, **self.conf}})


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    values = dict(base)
    for name, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(values.get(name), Mapping)
        values[name] = merged(values[name], value) if both_tables else value
    return values
