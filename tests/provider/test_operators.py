import inspect
import json
import sys
from types import SimpleNamespace

import pendulum
import pytest
from airflow.providers_manager import ProvidersManager
from airflow.sdk import DAG, Asset, AssetAlias, Connection
from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException, AirflowSkipException
from airflow.sdk.log import mask_secret, redact
from airflow.timetables.interval import CronDataIntervalTimetable
from msgspec.structs import fields

from feedmill.errors import DataError, MissingError, SettingsError
from feedmill_airflow import artifact_asset, operators
from feedmill_airflow.hooks import ArtifactStoreHook
from feedmill_airflow.hooks.task import run_time_of
from feedmill_airflow.operators import (
    BuildGraphOperator,
    MultiSlotEncodeOperator,
    PromoteOperator,
    RejectOperator,
    RollbackOperator,
)
from feedmill_airflow.operators.base import JobOperator
from feedmill_airflow.report.outcome import error_text
from feedmill_airflow.templates import recent_days
from tests.support import SAMPLES, output_of, publish_text, rows_of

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
    assert set(keywords) - set(operator.template_fields) <= {
        "generator",
        "generator_args",
        "annotate",
        "parser",
        "sql",
        "check",
    }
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


def test_a_querys_tables_can_be_other_tasks_outputs_and_only_its_parameters_are_rendered(store, write):
    source = str(write("rows.csv", "a\n1\n"))
    with DAG("dag", schedule=None):
        side = operators.SelectRowsOperator(task_id="side", source=source, sql="SELECT a + 1 AS b FROM source")
        sql = "SELECT b, $day AS day, '{{ ds }}' AS kept FROM side"
        task = operators.SelectRowsOperator(
            task_id="task", source=source, sql=sql, tables={"side": side.output}, parameters={"day": "{{ ds }}"}
        )
    assert task.upstream_task_ids == {"side"}
    task.tables = {"side": side.execute({})}
    task.render_template_fields({"ds": "2025-01-31"})
    task.execute({})
    assert rows_of(store.show("dag.task")) == [{"b": 2, "day": "2025-01-31", "kept": "{{ ds }}"}]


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
    works, message = ArtifactStoreHook("empty").test_connection()
    assert (works, "as its host" in message) == (False, True)


def test_airflow_knows_the_connection_type():
    assert isinstance(Connection(conn_id="own", conn_type="feedmill").get_hook(), ArtifactStoreHook)
    assert ProvidersManager().field_behaviours["feedmill"]["relabeling"]["host"] == "Store"


def test_a_window_starts_with_the_names_first_day_and_keeps_its_gaps(store):
    for name in ("own", "sample.own"):
        for day in ("03", "05"):
            publish_text(store, name, partition=f"2025-01-{day}")
    windows = [
        recent_days(name, "2025-01-06", days, "feedmill_default")
        for name, days in [("own", 2), ("own", 7), ("sample.own", 7), ("new", 7)]
    ]
    assert [window.split("/")[-1] for window in windows] == [f"2025-01-0{day}..2025-01-06" for day in (5, 3, 5, 6)]


def move(operator, artifact, **options):
    with DAG("dag", schedule=None):
        return operator(task_id="task", artifact=artifact, **options).execute({})


def test_a_refusal_is_recorded_unless_the_staging_task_kept_the_current_version(store):
    served = publish_text(store, "model")
    staged = publish_text(store, "model", stage=True)
    move(RejectOperator, staged.reference, reason="Too blurry.")
    assert store.history("model").find(staged.version).reason == "Too blurry."
    with pytest.raises(AirflowSkipException, match="was current already"):
        move(RejectOperator, served.reference)
    assert [row["status"] for row in store.ls("model")] == ["current", "rejected"]


@pytest.mark.parametrize(("end_hold", "is_held"), [(None, True), ("True", False)])
def test_an_approval_ends_a_hold_only_if_told_to(store, end_hold, is_held):
    publish_text(store, "model")
    publish_text(store, "model")
    store.rollback("model")
    fix = publish_text(store, "model", stage=True)
    move(PromoteOperator, fix.reference, end_hold=end_hold)
    state = store.history("model").state()
    assert (state.current, state.held) == (fix.version, is_held)


def test_a_failed_check_is_not_retried():
    with pytest.raises(AirflowFailException, match="edges is 1,105, below the limit of 5,000"):
        build_graph(expect="{'edges': '>=5000'}")


def test_a_manual_run_does_not_supersede_the_next_scheduled_one():
    def run_of(run_type, run_after):
        timetable = CronDataIntervalTimetable("@daily", "UTC")
        interval = timetable.infer_manual_data_interval(run_after=run_after)
        logical_date = run_after if run_type == "manual" else interval.start
        fields = {"run_after": run_after, "logical_date": logical_date, "data_interval_end": interval.end}
        return SimpleNamespace(run_type=run_type, **fields)

    midnight = pendulum.datetime(2025, 3, 1)
    runs = [
        run_of("scheduled", midnight),
        run_of("manual", midnight.add(hours=10)),
        run_of("scheduled", midnight.add(days=1)),
    ]
    assert [run_time_of(run) for run in runs] == [run.run_after for run in runs]


def test_a_version_is_promoted_by_its_reference_and_rolled_back_by_its_address(store):
    served = publish_text(store, "model", partition="eu")
    approved, _ = (publish_text(store, "model", partition="eu", stage=True) for _ in range(2))
    assert move(PromoteOperator, approved.reference) == store.show("model/eu").reference
    assert store.show("model/eu").version == approved.version
    assert move(RollbackOperator, "model/eu") == store.show("model/eu").reference == served.reference


@pytest.mark.parametrize(("artifact", "cause"), [("mistyped", "no earlier version"), (None, "one reference")])
def test_a_move_that_cannot_be_made_is_not_retried(artifact, cause):
    with pytest.raises(AirflowFailException, match=cause):
        move(RollbackOperator, artifact)


def test_tasks_test_moves_nothing(store, monkeypatch):
    staged = publish_text(store, "model", stage=True)
    monkeypatch.setenv("AIRFLOW_TEST_MODE", "True")
    with pytest.raises(AirflowSkipException):
        move(PromoteOperator, staged.reference)
    assert store.history("model").state().current is None


def test_a_storage_fault_is_retried_and_a_wrong_setting_is_not(monkeypatch, write):
    with pytest.raises(AirflowFailException, match="threads"):
        build_graph(threads="many")
    monkeypatch.setenv("AIRFLOW__FEEDMILL__STORE", str(write("not a folder", "")))
    with pytest.raises(OSError, match="not a folder"):
        build_graph()


def test_a_recorded_error_holds_no_secret_and_nothing_that_a_database_refuses():
    mask_secret("the connection's password")
    assert error_text(DataError("the connection's password \0 \udcff")) == r"*** \0 \udcff"


def test_an_asset_is_a_bare_name():
    assert artifact_asset("ranks") == artifact_asset("ranks") != artifact_asset("Ranks")
    for never_sent in ("ranks/2025-01-01", "ranks@version", "artifact://ranks", "{{ params.name }}", ""):
        with pytest.raises(SettingsError, match="bare name"):
            artifact_asset(never_sent)


def test_an_operator_keeps_the_users_outlets_and_declares_no_asset_of_its_own():
    with DAG("dag", schedule=None, default_args={"outlets": [Asset("own")]}):
        tasks = [BuildGraphOperator(task_id=task_id, source="edges") for task_id in "ab"]
    assert [[type(outlet) for outlet in task.outlets] for task in tasks] == [[Asset, AssetAlias]] * 2


def test_the_plugin_loads_nothing_that_only_the_api_server_needs():
    program = """
import sys, airflow.plugins_manager
before = set(sys.modules)
import feedmill_airflow.plugin
print(*sorted(set(sys.modules) - before))
"""
    assert output_of(sys.executable, "-c", program).splitlines()[-1] == "feedmill_airflow.plugin"


def test_credentials_in_a_url_are_masked_once_it_is_rendered():
    kept = ["artifact://clicks@20250101T000000Z-0123456789", "s3://lake/part-?.tsv.gz", "s3://lake/?/day=2025/x"]
    with DAG("dag", schedule=None):
        sources = ["https://reader:{{ word }}@127.0.0.1/edges", "https://127.0.0.1/edges?signature={{ word }}", *kept]
        task = BuildGraphOperator(task_id="task", source=sources)
    task.render_template_fields({"word": "sesame"})
    assert redact(task.source) == ["https://***@127.0.0.1/edges", "https://127.0.0.1/edges?***", *kept]
    assert task.source[0] == "https://reader:sesame@127.0.0.1/edges"
