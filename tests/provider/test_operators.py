import inspect
import json

import pytest
from airflow.providers_manager import ProvidersManager
from airflow.sdk import DAG, Connection
from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException
from msgspec.structs import fields

from feedmill.errors import MissingError
from feedmill_airflow import operators
from feedmill_airflow.hooks import ArtifactStoreHook
from feedmill_airflow.operators import BuildGraphOperator, MultiSlotEncodeOperator
from feedmill_airflow.operators.base import JobOperator
from feedmill_airflow.templates import recent_days
from tests.support import SAMPLES, publish_text

EXPORTED = [getattr(operators, name) for name in operators.__all__]
every_operator = pytest.mark.parametrize("operator", [it for it in EXPORTED if hasattr(it, "settings_class")])


@pytest.fixture(autouse=True)
def default_store(monkeypatch, store):
    monkeypatch.setenv("AIRFLOW__FEEDMILL__STORE", store.url)


@every_operator
def test_keywords_and_defaults_are_those_of_the_settings(operator):
    keywords = {
        name: parameter.default
        for kind in (JobOperator, operator)
        for name, parameter in inspect.signature(kind.__init__).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    settings = {
        it.name: inspect.Parameter.empty if it.required else it.default for it in fields(operator.settings_class)
    }
    del settings["store"]
    assert keywords == settings | {"store_conn_id": "feedmill_default", "source_conn_id": None}
    assert set(keywords) - set(operator.template_fields) <= {"generator", "generator_args"}
    assert all(f":param {name}: " in operator.__doc__ for name in keywords)
    assert operator.ui_color != JobOperator.ui_color


@every_operator
def test_every_setting_can_come_from_default_args_or_partial(operator):
    values = {field.name: f"own {field.name}" for field in fields(operator.settings_class) if field.name != "store"}
    with DAG("dag", schedule=None, default_args=values):
        task = operator(task_id="plain")
    assert {name: getattr(task, name) for name in values} == values
    del values["source"]
    with DAG("dag", schedule=None):
        task = operator.partial(task_id="mapped", **values).expand(source=["a", "b"]).unmap({"source": "a"})
    assert {name: getattr(task, name) for name in values} == values


def test_a_setting_that_names_code_is_not_a_template_field():
    assert not {"generator", "generator_args"} & set(MultiSlotEncodeOperator.template_fields)


def build_graph(**settings):
    with DAG("dag", schedule=None):
        return BuildGraphOperator(task_id="task", **{"source": str(SAMPLES / "edges.tsv"), **settings}).execute({})


def test_rendered_text_is_read_as_the_value_that_it_was(store):
    source = str([str(SAMPLES / "edges.tsv")])
    reference = build_graph(source=source, directed="False", num_nodes="None", threads="1", columns="['target', 0]")
    assert reference == store.show("dag.task").reference == json.loads(json.dumps(reference))
    expected = {"directed": False, "num_nodes": None, "columns": ["target", 0]}
    assert expected.items() <= store.show("dag.task").manifest.settings.items()


def test_bad_data_is_not_retried_but_a_missing_input_is(write, tmp_path):
    with pytest.raises(AirflowFailException, match="edges line 2"):
        build_graph(source=write("edges", "1 2\n3\n4 5\n"))
    with pytest.raises(MissingError):
        build_graph(source=tmp_path / "not yet")


@pytest.mark.parametrize("setting", ["store_conn_id", "source_conn_id"])
def test_a_connection_that_was_named_and_is_missing_is_an_error(store, setting):
    with pytest.raises(AirflowNotFoundException, match="mistyped"):
        build_graph(**{setting: "mistyped"})
    assert store.ls() == []


def test_a_connection_chooses_the_store(monkeypatch, store, tmp_path):
    assert ArtifactStoreHook().url == store.url
    monkeypatch.setenv("AIRFLOW_CONN_FEEDMILL_DEFAULT", json.dumps({"conn_type": "feedmill", "host": str(tmp_path)}))
    assert build_graph()["uri"].startswith(f"{tmp_path}/dag.task/")
    assert ArtifactStoreHook().test_connection() == (True, "The store has 1 names and partitions.")
    monkeypatch.setenv("AIRFLOW_CONN_EMPTY", '{"conn_type": "feedmill"}')
    assert ArtifactStoreHook("empty").test_connection() == (
        False,
        "The connection empty needs the store's absolute path as its host.",
    )


def test_airflow_knows_the_connection_type():
    assert isinstance(Connection(conn_id="own", conn_type="feedmill").get_hook(), ArtifactStoreHook)
    assert ProvidersManager().field_behaviours["feedmill"]["relabeling"] == {"host": "Store"}


def test_a_window_starts_with_the_names_first_day_and_keeps_its_gaps(store):
    for name in ("own", "sample.own"):
        for day in ("03", "05"):
            publish_text(store, name, partition=f"2025-01-{day}")
    windows = [
        recent_days(name, "2025-01-06", days, "feedmill_default")
        for name, days in [("own", 2), ("own", 7), ("sample.own", 7), ("new", 7)]
    ]
    assert [window.split("/")[-1] for window in windows] == [f"2025-01-0{day}..2025-01-06" for day in (5, 3, 5, 6)]
