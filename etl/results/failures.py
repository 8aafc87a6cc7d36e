"""What may be said of a database's error: its class and code. Its text may quote a row or the login."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from phevec.errors import InputError, PhevecError, SetupError
from phevec.etl.settings import RESULTS_PASSWORD_VARIABLE

_LOGIN = f"It refused the login. Check results.jdbc_user and the environment variable {RESULTS_PASSWORD_VARIABLE}."
_NO_DATABASE = "The server has no such database. Check results.jdbc_url and results.jdbc_schema."
_AWAY = "It could not be reached. Check that it is up, and the host and port in results.jdbc_url."
_BUSY = "Another program holds a lock there. Try again when that is done."
_RIGHTS = "This user may not write there. Grant the right to create tables in the schema, and all rights on its tables."
_FULL = "Its disk or quota is full."
# Each pattern is sought in the error's class and codes. The first that is found decides.
_CAUSES = {
    r"SQLSTATE 28|SQLSTATE 08004|ORA-01017|error (18456|390100)\b": _LOGIN,
    r"SQLSTATE 3D|ORA-12514|DPY-6001|error 4060\b": _NO_DATABASE,
    r"SQLSTATE (08|57P0|53300|HYT)|DPY-(6005|4011)|ORA-(125|0311)|ConnectionTimeout": _AWAY,
    r"SQLSTATE (55P03|40)|SQLITE_(BUSY|LOCKED)|ORA-000(54|60)|ConnectionException": _BUSY,
    r"SQLSTATE (42501|25006)|SQLITE_(READONLY|PERM|CANTOPEN)|ORA-01(031|950)|error (229|262|2760)\b": _RIGHTS,
    r"SQLSTATE 23|IntegrityError|ConstraintException": "A row breaks one of the table's constraints.",
    r"SQLSTATE 22|DataError|ConversionException": "A value does not fit the type of the table's column.",
    r"SQLSTATE 53100|SQLITE_FULL|ORA-01(536|653)|error (1105|9002)\b": _FULL,
    r"SQLITE_(NOTADB|CORRUPT)": "The file is not a sound database of that kind.",
}
# libpq gives no code until it has connected, and DuckDB has none. These are sought in the text.
_CAUSES_WITHOUT_CODE = {
    r"authentication failed|no password supplied|pg_hba\.conf|role .* does not exist": _LOGIN,
    r"database .* does not exist": _NO_DATABASE,
    r"certificate|SSL was required": "TLS could not be set up as results.jdbc_url asks. Check its ssl options.",
    r"connection (failed|is bad|is lost|is closed)|closed the connection|resolve host|communication error": _AWAY,
    r"Could not set lock": _BUSY,
    r"Permission denied|Read-only file system": _RIGHTS,
    r"No space left": _FULL,
    r"not a valid DuckDB|sqlite_scanner": "The file is not a sound database of that kind.",
}


@contextmanager
def step(doing: str) -> Iterator[None]:
    """Raise any library's error as phevec's own. It is a `SetupError` where trying again later may help."""
    try:
        yield
    except PhevecError:
        raise
    except Exception as error:
        if os.environ.get("PHEVEC_DEBUG"):
            raise
        explained = _explained(doing, getattr(error, "orig", None) or error)
        try:
            raise explained from None
        finally:
            # `from None` only hides the original, and some loggers follow it all the same.
            explained.__context__ = None


def _explained(doing: str, error: BaseException) -> PhevecError:
    codes = _codes(error)
    named = ", ".join([type(error).__name__, *codes])
    found = [cause for pattern, cause in _CAUSES.items() if re.search(pattern, named)]
    if not codes:
        found += [cause for pattern, cause in _CAUSES_WITHOUT_CODE.items() if re.search(pattern, str(error))]
    cause = found[0] if found else "Set PHEVEC_DEBUG=1 to see its message, which may quote patient data."
    return (SetupError if cause in (_AWAY, _BUSY) else InputError)(f"{doing} failed ({named}). {cause}")


def _codes(error: BaseException) -> list[str]:
    """Each driver keeps them elsewhere. What lacks the form of a code could be a value, and is left out."""
    first = error.args[0] if error.args else None
    driver = type(error).__module__.partition(".")[0]
    # redshift_connector gives the fields of the server's answer, pyodbc a state and pymssql a number.
    state = first.get("C") if isinstance(first, dict) else first if driver == "pyodbc" else None
    number = getattr(
        error, "errno" if driver == "snowflake" else "native_error", first if driver == "pymssql" else None
    )
    candidates = (
        f"SQLSTATE {getattr(error, 'sqlstate', state)}",
        f"error {number}",
        str(getattr(error, "sqlite_errorname", "")),
        str(getattr(first, "full_code", "")),
    )
    form = r"SQLSTATE [0-9A-Z]{5}|error [1-9]\d{0,6}|SQLITE_[A-Z_]+|[A-Z]{3}-\d{4,5}"
    return [code for code in candidates if re.fullmatch(form, code)]
