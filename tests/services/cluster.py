"""docker-compose.yaml's services as native processes: its own commands and settings, with addresses on loopback."""

import json
import os
import secrets
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
import psycopg

from tests.services.servers import PROGRAMS, Server, free_ports, listens, wait_for
from tests.support import CHECKOUT, QUICK_START, output_of, users_environment

# PostgreSQL refuses to run as root.
_NOT_ROOT = ["unshare", "--user", "--map-user=1000"] if os.geteuid() == 0 else []


def compose(*words, env_file, **values):
    command = [PROGRAMS / "docker-compose", "--file", CHECKOUT / "docker-compose.yaml", "--env-file", env_file]
    return subprocess.run([*command, *words], capture_output=True, text=True, env=os.environ | values)


def composed_services(folder, **values):
    output_of(sys.executable, CHECKOUT / "scripts" / "write_secrets.py", folder / "secrets")
    done = compose("--profile", "serve", "config", "--format", "json", env_file=folder / "secrets", **values)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


class Cluster(ExitStack):
    def __init__(self, folder: Path, s3, extra_settings):
        super().__init__()
        self.folder, self._extra = folder, extra_settings
        self._postgres, self._redis, self._api = free_ports(3)
        self.store_url = s3.new_url()
        self.services = composed_services(folder, S3_SECRET_KEY=s3.secret, UI_PORT=str(self._api))
        self._native = {
            "postgres:5432": f"127.0.0.1:{self._postgres}",
            "redis:6379": f"127.0.0.1:{self._redis}",
            "api-server:8080": f"127.0.0.1:{self._api}",
            "http://s3:8333": s3.endpoint,
            "s3://feedmill/store": self.store_url,
            "/opt/feedmill/dags": str(folder / "dags"),
            "/opt/feedmill": str(CHECKOUT),
            "/opt/airflow": str(folder),
        }
        self.workers = []

    def start(self):
        self._start_databases()
        assert self._service("prepare").start().process.wait() == 0, (self.folder / "prepare.log").read_text()
        for name in ("api-server", "scheduler", "dag-processor"):
            self._keep(self._service(name))
        for _ in range(self.services["worker"]["deploy"]["replicas"]):
            self.add_worker()
        wait_for(lambda: listens(self._api), "the API server", 300)
        self.api = self.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{self._api}", trust_env=False, timeout=60)
        )
        login = {"username": "admin", "password": self.services["prepare"]["command"][-1]}
        token = self.api.post("/auth/token", json=login).raise_for_status().json()["access_token"]
        self.api.headers["Authorization"] = f"Bearer {token}"
        return self

    def add_worker(self):
        name = f"worker-{secrets.token_hex(3)}"
        worker = self._service("worker", "--celery-hostname", name, home=name)
        worker.cache = self.folder / name / "cache"
        self.workers.append(self._keep(worker))

    def call(self, method, path, **body):
        reply = self.api.request(method, f"/api/v2{path}", json=body or None)
        assert reply.is_success, reply.text
        return reply.json()

    def query(self, statement, *values):
        with self.database.cursor(row_factory=psycopg.rows.namedtuple_row) as cursor:
            return cursor.execute(statement, values).fetchall()

    def is_healthy(self, name):
        """Run a service's own health check."""
        kind, *words = map(self._natively, self.services[name]["healthcheck"]["test"])
        return subprocess.run(words, shell=kind == "CMD-SHELL", env=self._environment(name, name)).returncode == 0

    @staticmethod
    def processes_of(server):
        with suppress(psutil.NoSuchProcess):
            top = psutil.Process(server.process.pid)
            return [top, *top.children(recursive=True)]
        return []

    def kill(self, server):
        """End a service as the loss of its machine would. Tasks leave its session, so they are found by descent."""
        for process in self.processes_of(server) if server.process.poll() is None else ():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.kill()

    def _keep(self, server):
        self.callback(self.kill, server.start())
        return server

    def _start_databases(self):
        password = self.services["postgres"]["environment"]["POSTGRES_PASSWORD"]
        (self.folder / "password").write_text(password)
        data = self.folder / "postgres"
        options = ["--username=airflow", f"--pwfile={self.folder}/password", "--auth=scram-sha-256", "--encoding=UTF8"]
        output_of(*_NOT_ROOT, PROGRAMS / "initdb", "--no-sync", *options, data)
        address = ["-h", "127.0.0.1", "-p", self._postgres, "-k", ""]
        postgres = Server(self.folder / "postgres.log", *_NOT_ROOT, PROGRAMS / "postgres", "-F", "-D", data, *address)
        self.callback(postgres.start().kill, signal.SIGQUIT)
        program, *options = self.services["redis"]["command"]
        address = ["--bind", "127.0.0.1", "--port", self._redis]
        self._keep(Server(self.folder / "redis.log", PROGRAMS / program, *options, *address, cwd=self.folder))

        def connect():
            with suppress(psycopg.OperationalError):
                url = f"postgresql://airflow:{password}@127.0.0.1:{self._postgres}/postgres"
                return psycopg.connect(url, autocommit=True)

        self.database = self.enter_context(wait_for(connect, "PostgreSQL"))

    def _natively(self, text):
        for in_container, here in self._native.items():
            text = text.replace(in_container, here)
        return text

    def _environment(self, name, home):
        inherited = users_environment(**QUICK_START)
        return {
            **{key: value for key, value in inherited.items() if not key.startswith(("AIRFLOW", "FSSPEC", "FEEDMILL"))},
            **{key: self._natively(value) for key, value in self.services[name]["environment"].items()},
            **{key: self._natively(value) for key, value in self._extra.items()},
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "AIRFLOW_HOME": str(self.folder / home),
            "FEEDMILL_CACHE": str(self.folder / home / "cache"),
            "AIRFLOW__LOGGING__BASE_LOG_FOLDER": str(self.folder / "logs"),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(self._api),
            "no_proxy": "127.0.0.1",
        }

    def _service(self, name, *more_words, home=None):
        home = home or name
        (self.folder / home).mkdir()
        words = [*map(self._natively, self.services[name]["command"]), *more_words]
        return Server(self.folder / f"{home}.log", *words, env=self._environment(name, home), cwd=self.folder / home)
