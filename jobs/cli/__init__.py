"""The command line: parse, call the Python function of the same name, print."""

import atexit
import gc
import inspect
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

import phevec
from phevec.errors import InputError, PhevecError
from phevec.failures import explain
from phevec.jobs.cli.arguments import parser
from phevec.jobs.cli.logs import logging_to_stderr

log = logging.getLogger(__name__)

_OBJECTS_PER_COLLECTION = 200_000


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        # The libraries' modules are millions of objects, and scanning them for cycles takes a fifth of a short command.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)
    arguments = vars(parser().parse_args(argv))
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


def script() -> None:
    """The entry point. Databricks ignores what one returns, and takes any `SystemExit` for a failure, even of 0."""
    if exit_code := main():
        sys.exit(exit_code)


def _dispatch(arguments: dict[str, Any]) -> int:
    """Call the module's `command_line`, or else its function of the same name, and print what it gives."""
    command, name = arguments.pop("command"), arguments.pop("module")
    config = arguments.pop("config", "site.toml")
    overrides = dict([*arguments.pop("early_overrides", []), *arguments.pop("overrides", [])])
    if "parameters" in arguments:
        arguments["parameters"] = dict(arguments["parameters"])
    module = import_module(f"phevec.jobs.{name}")
    function = getattr(module, "command_line", None) or getattr(module, name)
    takes = inspect.signature(function).parameters
    if "site" in takes:
        arguments["site"] = phevec.load_site(config, overrides)
    if "overrides" in takes:
        arguments["overrides"] = overrides
    # Under torchrun, the first process speaks for all.
    if command == "train" and int(os.environ.get("RANK", 0)) > 0:
        logging.getLogger("phevec").setLevel(logging.WARNING)
        function(**arguments)
        return 0
    record: AbstractContextManager[Callable[[PhevecError], None] | None] = nullcontext()
    if "site" in takes and getattr(module, "IS_RECORDED", True):
        from phevec.jobs.cli.job_log import recording

        record = recording(arguments["site"].job_log, command)
    with record as fail:
        result = function(**arguments)
        is_ok = getattr(result, "ok", True)
        if fail and not is_ok:
            fail(InputError(" ".join(getattr(result, "problems", ()))))
    if result is not None:
        print(result)
    return 0 if is_ok else InputError.exit_code
