"""What a piece of code imports."""

import subprocess
import sys
from textwrap import dedent


def modules_after(*parts):
    """The modules that a new process holds after running these."""
    script = "\n".join([*map(dedent, parts), "import sys; print(*sys.modules)"])
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())
