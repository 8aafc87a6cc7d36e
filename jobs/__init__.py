"""The command line, and one thin module per job: read, call, publish."""

import os

# OpenMP's threads otherwise spin while they wait, which makes work many times slower on a busy host.
# It is read when PyTorch or scikit-learn is imported, so it is set before any job's module is.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
