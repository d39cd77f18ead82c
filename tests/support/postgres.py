"""A real PostgreSQL server that is thrown away afterwards.

with postgres_server() as server:
    store = PostgresStore(url=server.new_database())
"""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

PASSWORD = "throwaway-s3cret"


def _programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def missing():
    """Why no server can be started here, or None."""
    if not find_spec("psycopg"):
        return "psycopg is not installed"
    return None if _programs() else "PostgreSQL's initdb was not found"


def require_postgres():
    """Skip the calling test where there is no PostgreSQL. In CI, fail it."""
    import pytest

    if reason := missing():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


class PostgresServer:
    def __init__(self, folder):
        self._folder = folder
        self._process = None
        self._numbers = itertools.count(1)
        # PostgreSQL refuses to run as root.
        self._account = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = self._url("postgres")

    def new_database(self):
        """The URL of a new, empty database."""
        name = f"test{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def execute(self, statement, url=None):
        import psycopg

        with psycopg.connect(url or self.url, autocommit=True, connect_timeout=5) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def start(self):
        import psycopg

        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories=", "fsync=off"]
        command = [_programs() / "postgres", "-D", "data", *(f"--{one}" for one in settings)]
        log = self._folder / "log"
        with log.open("w") as output:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=output, stderr=output, **self._account)
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                self.execute("SELECT 1")
                return
            except psycopg.OperationalError:
                time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")

    def stop(self, *, crash=False):
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()

    def _create(self):
        (self._folder / "password").write_text(PASSWORD)
        if self._account:
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, "postgres", "postgres")
        options = ["--username=mdagent", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "--no-locale"]
        command = [_programs() / "initdb", "-D", "data", "--encoding=UTF8", *options]
        subprocess.run(command, cwd=self._folder, stdout=subprocess.DEVNULL, check=True, **self._account)

    def _url(self, database):
        return f"postgresql://mdagent:{PASSWORD}@127.0.0.1:{self.port}/{database}"


@contextmanager
def postgres_server():
    if missing():
        require_postgres()
    with tempfile.TemporaryDirectory(prefix="mdagent-postgres-") as folder:
        server = PostgresServer(Path(folder))
        try:
            server._create()
            server.start()
            yield server
        finally:
            server.stop(crash=True)
