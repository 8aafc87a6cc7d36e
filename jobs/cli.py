"""The command line: parse, call the Python function of the same name, print."""

import logging
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import phevec
from phevec.errors import PhevecError
from phevec.jobs.arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(parser().parse_args(argv))
    log = logging.getLogger("phevec")
    handler = logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # Some libraries add a handler to the root logger, which would print each line again.
    log.propagate = False
    try:
        with warnings.catch_warnings(action="default" if os.environ.get("PHEVEC_DEBUG") else "ignore"):
            return _dispatch(arguments)
    except PhevecError as error:
        print(f"phevec: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("phevec: interrupted. The views show the last job that finished.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader, such as head, has left. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("PHEVEC_DEBUG"):
            raise
        print(f"phevec: {_unexpected(error)}", file=sys.stderr)
        return 1
    finally:
        log.removeHandler(handler)
        log.propagate = True


def _dispatch(arguments: dict[str, Any]) -> int:
    command = arguments.pop("command")
    config = arguments.pop("config", "site.toml")
    overrides = dict([*arguments.pop("early_overrides", []), *arguments.pop("overrides", [])])
    if "parameters" in arguments:
        arguments["parameters"] = dict(arguments["parameters"])
    if command == "synth":
        print(f"Wrote a synthetic CDM to {phevec.synth(**arguments)}")
    elif command == "init":
        print(f"Wrote {phevec.init(**arguments, overrides=overrides)}. Next: `phevec check`, then `phevec run`.")
    elif command == "demo":
        print(phevec.demo(**arguments, overrides=overrides))
    elif command == "sql":
        _print_query(config, overrides, **arguments)
    else:
        result = getattr(phevec, command)(phevec.load_site(config, overrides), **arguments)
        print(result)
        return 0 if getattr(result, "ok", True) else phevec.errors.InputError.exit_code
    return 0


def _print_query(config: str, overrides: dict[str, Any], format: str, **query: Any) -> None:
    from phevec.jobs.output import FORMATS
    from phevec.jobs.query import queryable, run_query
    from phevec.spark import session

    site = phevec.load_site(config, overrides)
    warehouse = queryable(site)
    # Rows are computed while they are written, so that too happens where Spark's errors are withheld.
    with session(site.spark) as spark:
        FORMATS[format](run_query(spark, warehouse, **query), sys.stdout)


def _unexpected(error: Exception) -> str:
    """An arbitrary exception's message may quote a row, so only its kind and place are shown."""
    if isinstance(error, OSError) and error.errno:
        return f"{os.strerror(error.errno)}{f': {error.filename}' if error.filename else ''}."
    place = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"Unexpected {type(error).__name__} in {Path(place.filename).name}, line {place.lineno}. "
        "Set PHEVEC_DEBUG=1 to see its message, which may quote patient data."
    )
