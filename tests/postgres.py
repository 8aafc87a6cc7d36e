"""A real PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.servers import free_ports

DRIVER = "org.postgresql:postgresql:42.7.15"


@dataclass(frozen=True)
class Postgres:
    programs: Path
    port: int
    user: str = "owner"
    """May create schemas, tables and roles."""
    password: str = "planted-password-4471"

    @property
    def url(self):
        return f"jdbc:postgresql://127.0.0.1:{self.port}/postgres"

    def run(self, sql):
        """Run statements as `user`, and return what they print: a line for each row, with bars between the cells."""
        command = [self.programs / "psql", "-XAtq", "-vON_ERROR_STOP=1", "-h127.0.0.1", f"-p{self.port}", "postgres"]
        login = {"PGUSER": self.user, "PGPASSWORD": self.password}
        done = subprocess.run(command, input=sql, env=login, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


@pytest.fixture(scope="session")
def postgres():
    installed = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    initdb = os.environ.get("PHEVEC_TEST_INITDB") or next(filter(None, installed), None)
    if initdb is None:
        pytest.skip("PostgreSQL is not installed (Debian: apt install postgresql)")
    server = Postgres(Path(initdb).resolve().parent, *free_ports(1))
    # PostgreSQL refuses to run as root, and its own user cannot enter pytest's folders.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [server.programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(server.password)
        if user:
            for path in (folder, Path(folder, "password")):
                shutil.chown(path, user)
        run(
            "initdb",
            "-U",
            server.user,
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
            "--no-locale",
            "-EUTF8",
        )
        options = f"-h 127.0.0.1 -p {server.port} -k '' -c fsync=off"
        run("pg_ctl", "start", "--wait", "--log=log", "-o", options)
        try:
            yield server
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")


@pytest.fixture
def pgvector(postgres):
    """The extension, in a schema that is on nobody's search path."""
    if not postgres.run("SELECT name FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("PHEVEC_TEST_INITDB does not name the initdb of a PostgreSQL with pgvector")
    postgres.run('CREATE SCHEMA "Add-ons"; CREATE EXTENSION vector SCHEMA "Add-ons"')
    yield '"Add-ons"'
    postgres.run('DROP SCHEMA "Add-ons" CASCADE')
