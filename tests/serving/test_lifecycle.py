"""How a server starts, waits for its tables, asks for a token, and stops."""

import json
import socket

import httpx
import psutil
import pytest

import feedmill
from feedmill.cli import main
from tests.services.cluster import composed_services
from tests.services.servers import Server, free_ports, listens, wait_for
from tests.serving.support import Serving
from tests.support import FEEDMILL, publish_text, run, users_environment

TOKEN = "0123456789abcdef"


@pytest.mark.parametrize(
    ("words", "token", "cause"),
    [
        # The name is wrong too, so that not even a broken check could start a server on these addresses.
        (["notes", "--host", "0.0.0.0"], "", "needs a token"),
        (["notes", "--host", ""], "", "needs a token"),
        (["notes"], "short", "at least 16 characters"),
        (["notes"], "", "Only tables are served"),
        (["no good"], "", "no good"),
        (["notes", "--workers", "0"], "", "workers"),
    ],
)
def test_what_cannot_be_served_is_refused_at_once(store, monkeypatch, capsys, words, token, cause):
    publish_text(store, "notes")
    monkeypatch.setenv("FEEDMILL_SERVE_TOKEN", token)
    assert main(["serve", *words, "--store", store.url]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("workers", [1, 2])
def test_a_server_waits_for_its_table_asks_for_its_token_and_drains(store, tmp_path, workers):
    with Serving(tmp_path, store, "late", "--workers", workers, FEEDMILL_SERVE_TOKEN=TOKEN) as server:
        assert server.client.get("/healthz").status_code == 503
        for headers in ({}, {"Authorization": f"Bearer {TOKEN}0"}, {"Authorization": f"Basic {TOKEN}"}):
            assert server.lookup("late", json={"keys": [1]}, headers=headers).status_code == 401
            assert server.client.get("/metrics", headers=headers).status_code == 401
        server.client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert server.lookup("late", json={"keys": [1]}).status_code == 503

        feedmill.swap_params(([1], [[0.5]]), name="late", store=store)
        wait_for(lambda: server.client.get("/healthz").is_success, "readiness", pause=0.01)
        for _ in range(10):
            assert server.lookup("late", json={"keys": [1]}, headers={"Connection": "close"}).json()["found"] == [True]

        body = b'{"keys": [1]}'
        head = [
            "POST /v1/tables/late/lookup HTTP/1.1",
            f"Authorization: Bearer {TOKEN}",
            "Content-Type: application/json",
            f"Content-Length: {len(body)}",
            "Expect: 100-continue",
        ]
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
            connection.sendall("\r\n".join([*head, "", ""]).encode())
            assert b"100 Continue" in connection.recv(100)  # The server has begun the request.
            server.process.terminate()
            wait_for(lambda: "Waiting for connections to close" in server.log.read_text(), "the drain", pause=0.05)
            wait_for(lambda: not listens(server.port), "the port to close", 10, pause=0.05)
            connection.sendall(body)
            answer = connection.makefile("rb").read()
        assert json.loads(answer.partition(b"\r\n\r\n")[2])["values"] == [[0.5]]
        assert server.process.wait(60) == 0
    assert TOKEN not in server.log.read_text()
    assert not list(tmp_path.glob("feedmill-metrics-*"))
    assert not list(tmp_path.glob("store/late/leases/*"))


def test_a_killed_worker_is_replaced_and_leaves_no_gauge_and_none_outlives_its_parent(store, tmp_path):
    with Serving(tmp_path, store, "late", "--workers", 2) as server:
        wait_for(lambda: server.log.read_text().count("startup complete") == 2, "both workers")
        children = psutil.Process(server.process.pid).children()
        next(child for child in children if "spawn_main" in " ".join(child.cmdline())).kill()
        feedmill.swap_params(([1], [[0.5]]), name="late", store=store)
        wait_for(lambda: server.client.get("/healthz").is_success, "readiness", 60)
        assert server.metric("feedmill_open", name="late") == 1
        server.process.kill()
        wait_for(lambda: not listens(server.port), "the orphans to stop", 30, pause=0.05)


@pytest.mark.services
def test_the_compose_files_service_reads_from_s3(s3, s3_store, tmp_path):
    """Its own command, settings and health check, as a native process on loopback."""
    (port,) = free_ports(1)
    service = composed_services(tmp_path, S3_SECRET_KEY=s3.secret)["serve"]
    version = feedmill.swap_params(([1], [[0.5]]), name="sample.node_vectors", store=s3_store).version

    def natively(word):
        addresses = {"0.0.0.0": "127.0.0.1", "8000": str(port), "http://s3:8333": s3.endpoint}
        return (addresses | {"s3://feedmill/store": s3_store.url}).get(word, word.replace(":8000/", f":{port}/"))

    settings = {name: natively(value) for name, value in service["environment"].items()}
    inherited = {name: value for name, value in users_environment().items() if not name.startswith(("AWS", "FSSPEC"))}
    environment = inherited | settings | {"no_proxy": "127.0.0.1", "TMPDIR": str(tmp_path)}
    with Server(tmp_path / "log", *FEEDMILL, *map(natively, service["command"][1:]), env=environment):
        wait_for(lambda: listens(port), "the server")
        health_check = map(natively, service["healthcheck"]["test"][2:])
        assert run(FEEDMILL[0], *health_check, env=environment).returncode == 0
        answer = httpx.post(
            f"http://127.0.0.1:{port}/v1/tables/sample.node_vectors/lookup",
            json={"keys": ["1"]},
            headers={"Authorization": f"Bearer {settings['FEEDMILL_SERVE_TOKEN']}"},
            trust_env=False,
        )
    assert answer.json() == {"version": version, "values": [[0.5]], "found": [True]}
