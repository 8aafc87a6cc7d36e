"""The command line: parse, call the Python function of the same name, print."""

import logging
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import phevec
from phevec.errors import InputError, PhevecError
from phevec.jobs.cli.arguments import parser
from phevec.jobs.cli.failures import explain
from phevec.jobs.cli.logs import logging_to_stderr

log = logging.getLogger(__name__)

_UNRECORDED = ("check", "explain", "status")
FUNCTIONS = {"import": "import_kit", "leave-out": "leave_out", "upgrade-map": "upgrade_map"}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(parser().parse_args(argv))
    # PyTorch's threads otherwise spin while they wait, which makes training many times slower on a busy host.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    as_json = arguments.pop("log_format", "text") == "json"
    debug = bool(os.environ.get("PHEVEC_DEBUG"))
    with (
        logging_to_stderr(arguments["command"], as_json),
        warnings.catch_warnings(action="default" if debug else "ignore"),
    ):
        try:
            exit_code = _dispatch(arguments)
        except BrokenPipeError:
            # The reader, such as head, has left. Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except (Exception, KeyboardInterrupt) as error:
            if debug and not isinstance(error, PhevecError):
                raise
            exit_code, message = explain(error)
            log.error("%s", message if as_json else f"phevec: {message}", extra={"exit_code": exit_code})
            return exit_code
        if as_json:
            log.info("Finished", extra={"exit_code": exit_code})
        return exit_code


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
    elif command == "pool":
        print(phevec.pool(**arguments))
    elif command == "sql":
        from phevec.jobs.cli.shell import print_sql

        print_sql(phevec.load_site(config, overrides), **arguments)
    else:
        return _run_job(command, config, overrides, arguments)
    return 0


def _run_job(command: str, config: str, overrides: dict[str, Any], arguments: dict[str, Any]) -> int:
    from phevec.jobs.cli.job_log import recording

    # check reads a sample, and its Spark ends with this process.
    site = phevec.load_site(config, ({"spark.small_data": True} if command == "check" else {}) | overrides)
    # Under torchrun, the first process speaks for all.
    is_follower = command == "train" and int(os.environ.get("RANK", 0)) > 0
    if is_follower:
        logging.getLogger("phevec").setLevel(logging.WARNING)
    with nullcontext() if command in _UNRECORDED or is_follower else recording(site.job_log, command) as fail:
        result = getattr(phevec, FUNCTIONS.get(command, command))(site, **arguments)
        is_ok = getattr(result, "ok", True)
        if fail and not is_ok:
            fail(InputError(" ".join(getattr(result, "problems", ()))))
    if not is_follower:
        print(result)
    return 0 if is_ok else InputError.exit_code
