"""Real servers on loopback, for the length of a test."""

import os
import select
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

START_SECONDS = 180


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_until(condition, what):
    deadline = time.monotonic() + START_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)


@contextmanager
def server(command, port, log, **options):
    """Runs `command` in a process group of its own, which is killed afterwards."""

    def is_up():
        assert process.poll() is None, log.read_text()[-3000:]
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        wait_until(is_up, command[0])
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def mlflow_server(folder):
    """Gives its port. Its database and files are in `folder`."""
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db", "--artifacts-destination", folder / "files"]
    # The server would otherwise start a pool of processes for features that are not used here.
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with server(command, port, folder / "server.log", env=environment, cwd=folder):
        yield port


@contextmanager
def relay(port):
    """A second port of a server. While its `is_cut` is set, it drops every connection, as a network that fails."""

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as behind:
                other = {self.request: behind, behind: self.request}
                while True:
                    source = select.select(list(other), [], [])[0][0]
                    if front.is_cut or not (data := source.recv(2**16)):
                        return
                    other[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as front:
        front.daemon_threads, front.is_cut = True, False
        threading.Thread(target=front.serve_forever, daemon=True).start()
        try:
            yield front
        finally:
            front.shutdown()
