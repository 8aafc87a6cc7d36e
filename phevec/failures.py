"""What a failure may say about itself."""

import os
import re
import traceback
from pathlib import Path

from phevec.errors import PhevecError, SetupError
from phevec.limits import limit_behind

_S3_REFUSALS = ("ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH", "NO_SUCH_BUCKET")


def explain(error: BaseException) -> tuple[int, str]:
    """The exit code and message. An arbitrary exception may quote a row, so only its kind and place are shown."""
    if isinstance(error, PhevecError):
        return error.exit_code, str(error)
    if isinstance(error, KeyboardInterrupt):
        return 130, "Interrupted. The views show the last job that finished."
    if isinstance(error, ModuleNotFoundError) and error.name:
        remedy = "For all of phevec, run `pip install .` in its source folder."
        return SetupError.exit_code, f"This needs {error.name.partition('.')[0]}, which is not installed. {remedy}"
    if limit := limit_behind(f"{type(error).__name__}: {error}"):
        return 1, f"The job stopped: {limit}."
    if isinstance(error, OSError) and error.errno:
        return 1, f"{os.strerror(error.errno)}{f': {error.filename}' if error.filename else ''}."
    # delta-rs gives the system's error number only in its text.
    if found := re.search(r"\(os error (\d+)\)", str(error)):
        return 1, f"{os.strerror(int(found[1]))}."
    # Arrow's S3 client names the fault only in its text, beside the file's name.
    if found := re.search(r"AWS Error ([A-Z_]+)", str(error)):
        if found[1] in _S3_REFUSALS:
            remedy = "Check the bucket's name, and AWS_PROFILE or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            return SetupError.exit_code, f"S3 refused a request ({found[1]}). {remedy}"
        return 1, f"A request to S3 failed ({found[1]}). Check the endpoint and the region, and run the job again."
    if "CUDA out of memory" in str(error):
        return 1, "The GPU ran out of memory. Lower the method's batch_factor, or free the GPU of other work."
    place = traceback.extract_tb(error.__traceback__)[-1]
    return 1, (
        f"Unexpected {type(error).__name__} in {Path(place.filename).name}, line {place.lineno}. "
        "Set PHEVEC_DEBUG=1 to see its message, which may quote patient data."
    )
