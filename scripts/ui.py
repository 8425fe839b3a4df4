"""Runs Airflow's scheduler and UI for the checkout, on loopback, until Ctrl-C or SIGTERM.

``airflow standalone`` would not do: its log servers listen on every interface, and SIGTERM orphans its children.
"""

import argparse
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from scripts.demo import HOME, airflow_settings, apart_from_users_airflow

HOST = "127.0.0.1"
USER = "admin"

_SECONDS_TO_START = 300
_SECONDS_TO_STOP = 10


class Components:
    """Airflow's commands, each with a log of its own. Leaving the ``with`` block stops all that they started."""

    def __init__(self, home: Path, settings: dict[str, str]) -> None:
        self._home, self._environment = home, apart_from_users_airflow(settings)
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> "Components":
        return self

    def __exit__(self, *error: object) -> None:
        on_stop_signals(signal.SIG_IGN)
        # Tasks leave their parent's process group, so they are found by descent.
        processes = psutil.Process().children(recursive=True)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        for process in psutil.wait_procs(processes, _SECONDS_TO_STOP)[1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        # The workers of a component that died are no longer descendants, but are still in its group.
        for component in self._running.values():
            with suppress(ProcessLookupError):
                os.killpg(component.pid, signal.SIGKILL)

    def start(self, name: str, *arguments: str) -> None:
        with self._log(name).open("w") as log:
            self._running[name] = subprocess.Popen(
                [sys.executable, "-m", "airflow", name, *arguments],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                # Ctrl-C then reaches this program alone.
                start_new_session=True,
            )

    def run(self, name: str, *arguments: str) -> None:
        self.start(name, *arguments)
        if self._running[name].wait():
            self._give_up(name)
        del self._running[name]

    def watch(self, until: Callable[[], bool]) -> None:
        """Wait, and end the program if a component stops."""
        while not until():
            time.sleep(0.5)
            for name, component in self._running.items():
                if component.poll() is not None:
                    self._give_up(name)

    def _log(self, name: str) -> Path:
        return self._home / f"{name}.log"

    def _give_up(self, name: str) -> None:
        print(*self._log(name).read_text(errors="replace").splitlines()[-20:], sep="\n", file=sys.stderr)
        sys.exit(f"airflow {name} has stopped. The whole log is {self._log(name)}")


def on_stop_signals(handler: Callable[..., object] | int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, handler)


def require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        sys.exit(f"Port {port} cannot be used: {error}. Choose another: make ui PORT=8081")


def password_in(file: Path) -> str:
    """Return the login's password, which is made on the first start."""
    if not file.exists():
        file.write_text(json.dumps({USER: secrets.token_hex(10)}))
    return json.loads(file.read_text())[USER]


def is_healthy(address: str) -> bool:
    try:
        health = httpx.get(f"{address}/api/v2/monitor/health", trust_env=False).raise_for_status().json()
    except httpx.HTTPError:
        return False
    return all(health[part]["status"] == "healthy" for part in ("metadatabase", "scheduler", "dag_processor"))


def serve(home: Path, port: int) -> None:
    require_free(port)
    # The home holds the password and the keys that sign logins.
    home.mkdir(parents=True, exist_ok=True)
    home.chmod(0o700)
    address, passwords = f"http://{HOST}:{port}", home / "passwords.json"
    password = password_in(passwords)
    settings = airflow_settings(home) | {
        "AIRFLOW__API__HOST": HOST,
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": address,
        "AIRFLOW__API__SECRET_KEY": secrets.token_hex(32),
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64),
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{address}/execution/",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
        # Each job uses every core, and the executor keeps a process for each of these.
        "AIRFLOW__CORE__PARALLELISM": "4",
        "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "30",
        # Tasks report to the API server, which no proxy could reach.
        "no_proxy": ",".join(filter(None, [HOST, os.environ.get("no_proxy"), os.environ.get("NO_PROXY")])),
    }
    print("Starting Airflow. This takes about half a minute.", flush=True)
    with Components(home, settings) as airflow:
        airflow.run("db", "migrate")
        airflow.start("api-server")
        airflow.start("scheduler", "--skip-serve-logs")
        airflow.start("dag-processor")
        deadline = time.monotonic() + _SECONDS_TO_START
        airflow.watch(until=lambda: is_healthy(address) or time.monotonic() > deadline)
        if time.monotonic() > deadline:
            sys.exit(f"Airflow did not get ready. Its logs are in {home}")
        print(f"\n  Address:  {address}\n  Username: {USER}\n  Password: {password}\n")
        print(f"The logs are in {home}. Ctrl-C stops everything.", flush=True)
        airflow.watch(until=lambda: False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--home", type=Path, default=HOME, help="The folder of the database, the logs and the store.")
    options = parser.parse_args()
    on_stop_signals(signal.default_int_handler)
    try:
        serve(options.home.absolute(), options.port)
    except KeyboardInterrupt:
        print("\nAirflow has stopped.")


if __name__ == "__main__":
    main()
