"""Requests of every kind, to one server of two workers."""

import json
import shutil
import socket
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pytest

import feedmill
from tests.provider.test_manual import blocks_of
from tests.services.servers import wait_for
from tests.serving.support import BINARY, Serving, feasigns_body, texts_body, unpack
from tests.support import flip_a_bit, output_of, users_environment

LARGEST = 2**64 - 1
MSGPACK = {"Content-Type": "application/msgpack"}
SWAPPED_KEYS = np.arange(500)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = feedmill.Store(tmp_path_factory.mktemp("store"))
    items = [42, LARGEST, 2**53 + 1, 42], [0, 0, 0, 3], [[0.1, 2], [3, 4], [5, 6], [7, 8]]
    feedmill.swap_params(items, name="items", store=store)
    words = ["ant", "bé e", "42"], [[1.0], [2.0], [3.0]]
    feedmill.swap_params(words, dtype="float16", name="words", partition="en", store=store)
    feedmill.swap_params(([1], np.ones((1, 4096))), name="wide", store=store)
    for name in ("swapped", "damaged"):
        feedmill.swap_params((SWAPPED_KEYS, np.zeros((500, 4))), name=name, store=store)
    encode_shop(store, tmp_path_factory.mktemp("shop"), "hat", "sock", "hat")
    return store


def encode_shop(store, folder, *items):
    rows = "".join(f"{place % 2},{item},{10 * place},{LARGEST}|7\n" for place, item in enumerate(items, 1))
    (folder / "shop.csv").write_text(f"clicked,item,price,seen\n{rows}")
    slots = [
        {"name": "clicked", "dense": True},
        {"name": "item", "vocabulary": {}},
        {"name": "price", "type": "float", "subtract": 20, "divide_by": 10},
        {"name": "seen", "split": "|", "pad": 1},
    ]
    return feedmill.encode_slots(folder / "shop.csv", spec={"slots": slots}, name="shop", store=store)


@pytest.fixture(scope="module")
def server(store, tmp_path_factory):
    names = "items", "words/en", "wide", "swapped", "damaged", "shop", f"shop@{store.show('shop').version}"
    with Serving(tmp_path_factory.mktemp("server"), store, *names, "--workers", 2) as server:
        wait_for(lambda: server.log.read_text().count("startup complete") == 2, "both workers")
        yield server


def test_json(server, store):
    version = store.show("items").version
    answer = server.lookup("items", json={"keys": [42, str(LARGEST), "-1", str(2**53 + 1), str(2**53)]})
    values = [[0.1, 2], [3, 4], [3, 4], [5, 6], [0, 0]]
    assert answer.json() == {"version": version, "values": values, "found": [True, True, True, True, False]}
    assert answer.headers["Feedmill-Version"] == version
    assert server.lookup("items", json={"keys": ["42"], "slots": 3}).json()["values"] == [[7, 8]]
    assert server.lookup("items", json={"keys": ["42", "42"], "slots": [1, 3]}).json()["found"] == [False, True]
    assert server.lookup("words/en", json={"keys": ["bé e", "42", ""]}).json()["values"] == [[2], [3], [0]]
    assert server.lookup("items", json={"keys": []}).json() == {"version": version, "values": [], "found": []}


@pytest.mark.parametrize(
    ("name", "body", "values", "found"),
    [
        ("items", feasigns_body([LARGEST, 7]), [[3, 4], [0, 0]], [1, 0]),
        ("items", feasigns_body([42, 42], [2, 3]), [[0, 0], [7, 8]], [0, 1]),
        ("items", feasigns_body([42], [3]), [[7, 8]], [1]),
        ("items", feasigns_body([]), [], []),
        ("words/en", texts_body(["bé e".encode(), b"\xff", b"ant"]), [[2], [0], [1]], [1, 0, 1]),
    ],
    ids=["feasigns", "slots", "one", "none", "text"],
)
def test_binary(server, store, name, body, values, found):
    answer = server.lookup(name, content=body, headers=BINARY)
    matrix, flags = unpack(answer)
    assert (matrix.tolist(), flags) == (values, found)
    assert answer.headers["Feedmill-Version"] == store.show(name).version


@pytest.mark.parametrize(
    ("name", "body", "status", "cause"),
    [
        ("nobody", '{"keys": []}', 404, '"nobody" is not served'),
        ("items", '{"keys": ["42"', 400, "truncated"),
        ("items", '{"keys": ["42"], "slot": 3}', 400, "unknown field `slot`"),
        ("items", '{"keys": [4.5]}', 400, "$.keys[0]"),
        ("items", '{"keys": [9007199254740993]}', 400, "Send it as a string"),
        ("items", '{"keys": ["1", "18446744073709551616"]}', 400, 'one is "18446744073709551616"'),
        ("items", '{"keys": ["4_2"]}', 400, 'one is "4_2"'),
        ("items", '{"keys": ["42"], "slots": -1}', 400, "A slot is an integer"),
        ("items", '{"keys": ["42"], "slots": [1, 2]}', 400, "one for each of the 1 keys"),
        ("words/en", '{"keys": [42]}', 400, "keys are text"),
        ("words/en", '{"keys": ["ant"], "slots": 1}', 400, "have no slots"),
        ("wide", json.dumps({"keys": [1] * 1025}), 413, "limit is 1,024"),
        ("items", b"\x01", 400, "header of 8 bytes"),
        ("items", struct.pack("<II", 0, 3), 400, "form 0, 1 or 2"),
        ("items", feasigns_body([1, 2])[:-1], 400, "body of 24 bytes"),
        ("items", struct.pack("<II", 100_001, 0), 413, "limit is 100,000"),
        ("items", texts_body([b"42"]), 400, "64-bit integers"),
        ("words/en", feasigns_body([42]), 400, "keys are text"),
        ("words/en", struct.pack("<III", 2, 2, 1), 400, "lengths of its 2 keys"),
        ("words/en", struct.pack("<III", 1, 2, 2**32 - 1), 400, "body of 4,294,967,307 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_its_cause(server, name, body, status, cause):
    headers = BINARY if isinstance(body, bytes) else {"Content-Type": "application/json; charset=utf-8"}
    answer = server.lookup(name, content=body, headers=headers)
    assert answer.status_code == status
    assert cause in answer.json()["error"]


def test_other_media_types_and_hosts_are_refused(server):
    assert server.lookup("items", data={"keys": "42"}).status_code == 415
    assert server.lookup("items", json={"keys": []}, headers={"Host": "shop.example"}).status_code == 403
    assert server.lookup("items", json={"keys": []}, headers={"Host": "[::1]:80"}).status_code == 200


def test_a_long_body_is_refused_before_it_is_sent(server):
    head = "POST /v1/tables/items/lookup HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(f"{head}Content-Length: {(4 << 20) + 1}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"
    unstated = server.lookup("items", content=iter([bytes(1 << 20)] * 5), headers=BINARY)
    assert "4,194,304 bytes" in unstated.json()["error"]


def test_the_manuals_clients_read_a_table(server, store, tmp_path):
    def here(code):
        return code.replace("http://127.0.0.1:8000", server.url)

    if not (shutil.which("curl") and shutil.which("node")):
        pytest.skip("curl or Node.js is not installed")
    environment = users_environment(no_proxy="127.0.0.1")
    curl = next(block for block in blocks_of("serving.md", "sh") if block.startswith("curl"))
    expected = {"version": store.show("items").version, "values": [[0.1, 2], [0, 0]], "found": [True, False]}
    assert json.loads(output_of("sh", "-ec", here(curl), env=environment)) == expected
    (node,) = blocks_of("serving.md", "js")
    (tmp_path / "client.mjs").write_text(here(node))
    printed = output_of("node", tmp_path / "client.mjs", env=environment)
    assert printed.split() == f"{expected['version']} [ 3, 4 ] [ 1 ]".split()


def test_no_answer_fails_or_is_mixed_through_50_swaps_and_rollbacks(server, store):
    body = feasigns_body(SWAPPED_KEYS.tolist())
    value_of_version = {store.show("swapped").version: 0}
    answers = set()
    is_over = threading.Event()

    def keep_asking():
        with server.new_client() as client:
            while not is_over.wait(0.01):
                answer = client.post("/v1/tables/swapped/lookup", content=body, headers=BINARY)
                values, found = unpack(answer)
                answers.add((answer.headers["Feedmill-Version"], values.min(), values.max(), all(found)))

    def wait_until_served(version):
        wait_for(lambda: served_version(server, "swapped") == version, version, pause=0.01)

    with ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(keep_asking) for _ in range(4)]
        try:
            for value in range(1, 51):
                rows = SWAPPED_KEYS, np.full((500, 4), value)
                version = feedmill.swap_params(rows, mode="delta" if value % 3 else "base", name="swapped", store=store)
                value_of_version[version.version] = value
                wait_until_served(version.version)
                if value % 10 == 0:
                    wait_until_served(store.rollback("swapped").version)
                    store.promote("swapped")
                    store.prune("swapped", keep=1, days=0)
        finally:
            is_over.set()
        for load in loads:
            load.result()
    assert answers <= {(version, value, value, True) for version, value in value_of_version.items()}
    assert len(answers) > 25


def served_version(server, name):
    return server.lookup(name, json={"keys": []}).json()["version"]


def test_metrics_add_up_over_the_workers(server):
    def totals():
        return np.array(
            [
                server.metric("feedmill_hits_total", name="items"),
                server.metric("feedmill_misses_total", name="items"),
                server.metric("feedmill_requests_total", route="lookup", status="200"),
                server.metric("feedmill_request_seconds_count", route="lookup"),
            ]
        )

    before = totals()
    for _ in range(20):
        server.lookup("items", json={"keys": [42, 1, 2]}, headers={"Connection": "close"})
    server.lookup("secret", json={"keys": []})
    wait_for(lambda: (totals() - before).tolist() == [20, 40, 20, 21], "the counts", 10)
    assert "secret" not in server.client.get("/metrics").text


def test_a_damaged_store_is_counted_while_the_open_version_grows_older(server, store):
    version = store.show("damaged")
    age = server.metric("feedmill_version_age_seconds", name="damaged")
    assert server.metric("feedmill_refresh_errors_total", name="damaged") == 0
    flip_a_bit(Path(version.uri, "_manifest.json"), 20)
    wait_for(lambda: server.metric("feedmill_refresh_errors_total", name="damaged") > 0, "an error", 10)
    wait_for(lambda: server.metric("feedmill_version_age_seconds", name="damaged") > age > 0, "a higher age", 10)
    assert served_version(server, "damaged") == version.version
    assert server.client.get("/healthz").json() == {"ready": True}


def test_the_workers_map_the_same_files(server, store):
    sst = str(next(store.show("wide").path.rglob("*.sst")))
    children = psutil.Process(server.process.pid).children()
    mappings = [mapping for child in children for mapping in child.memory_maps() if mapping.path == sst]
    assert len(mappings) == 2
    assert all(mapping.pss < mapping.rss for mapping in mappings)


def encode(server, name="shop", **request):
    return server.client.post(f"/v1/encoders/{name}/encode", **request)


def test_rows_are_encoded_in_json_and_in_message_pack(server, store):
    rows = [{"item": "sock", "price": 25, "seen": [str(LARGEST), 7]}, {"item": "scarf", "price": 10}]
    assert encode(server, json={"rows": rows}).json() == {
        "version": store.show("shop").version,
        "slots": {
            "item": {"type": "uint64", "values": ["4", "1"], "offsets": [0, 1, 2]},
            "price": {"type": "float32", "values": [0.5, -1], "width": 1},
            "seen": {"type": "uint64", "values": [str(LARGEST), "7", "1"], "offsets": [0, 2, 3]},
        },
    }
    rows[0]["seen"][0] = LARGEST
    answer = encode(server, content=msgspec.msgpack.encode({"rows": rows}), headers=MSGPACK)
    slots = msgspec.msgpack.decode(answer.content)["slots"]
    assert slots["price"] == {"type": "float32", "values": struct.pack("<2f", 0.5, -1), "width": 1}
    assert (slots["seen"]["values"], slots["seen"]["offsets"]) == (
        struct.pack("<3Q", LARGEST, 7, 1),
        struct.pack("<3I", 0, 2, 3),
    )


@pytest.mark.parametrize(
    ("name", "request_", "status", "cause"),
    [
        (
            "shop",
            {"json": {"rows": [{"item": "hat", "price": 1}, {"item": "hat", "price": "x"}]}},
            400,
            "rows[1]: slot price",
        ),
        ("shop", {"json": {"rows": [{"item": "hat", "price": 1, "seen": [2**53]}]}}, 400, "Send it as a string"),
        ("shop", {"json": {"rows": [{"item": {"a": 1}, "price": 1}]}}, 400, "found a dict"),
        ("shop", {"json": {"rows": []}}, 400, "no rows"),
        ("shop", {"json": {"rows": [{}] * 10_001}}, 413, "10,000"),
        ("shop", {"content": b"\x81\xa4rows" + b"\x91" * 9999, "headers": MSGPACK}, 400, "Expected such as"),
        ("shop", {"content": b"", "headers": BINARY}, 415, "application/msgpack"),
        ("items", {"json": {"rows": [{}]}}, 404, "/v1/tables/"),
    ],
)
def test_rows_that_cannot_be_encoded_are_refused(server, name, request_, status, cause):
    answer = encode(server, name, **request_)
    assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.text


def test_an_encoder_follows_its_name_unless_it_has_a_version(server, store, tmp_path):
    def id_of_glove(name):
        return encode(server, name, json={"rows": [{"item": "glove", "price": 1}]}).json()["slots"]["item"]["values"]

    first = store.show("shop").version
    encode_shop(store, tmp_path, "glove", "hat")
    wait_for(lambda: id_of_glove("shop") == ["5"], "the new version", pause=0.02)
    assert id_of_glove(f"shop@{first}") == ["1"]
    store.rollback("shop")
    wait_for(lambda: id_of_glove("shop") == ["1"], "the rollback", pause=0.02)


def test_schemathesis_finds_no_server_error_and_no_undescribed_answer(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples", 50, "--seed", 1, "--phases", "examples,coverage,fuzzing"]
    program = Path(sys.executable).with_name("schemathesis")
    environment = users_environment(no_proxy="127.0.0.1")
    printed = output_of(program, "run", f"{server.url}/openapi.json", *options, cwd=tmp_path, env=environment)
    assert "Tested: 4" in printed
    assert "Traceback" not in server.log.read_text()
