"""The base classes of the operators: retries, templates, settings and the Report tab."""

import ast
import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from airflow.sdk import BaseOperator, Context, XComArg
from airflow.sdk.exceptions import AirflowFailException
from airflow.sdk.log import mask_secret

import feedmill
from feedmill.core.settings import CALLBACK, CODE, INPUT, JobSettings
from feedmill.errors import DataError, NotCurrentError, SettingsError
from feedmill_airflow.assets import task_alias
from feedmill_airflow.hooks import ArtifactStoreHook
from feedmill_airflow.hooks.task import in_tasks_test
from feedmill_airflow.report.outcome import record_artifact, record_failure

_CONNECTIONS = {
    "store_conn_id": "The store's connection. Without the default one, the store is ``[feedmill] store``.",
    "source_conn_id": "The connection with the credentials for the sources' URLs.",
}

# A URL's user and password, and a query such as a signature. A glob's question mark has no equals sign after it.
_URL_CREDENTIALS = re.compile(r"""(?<!artifact)://(?:([^/\s]+)@)?(?:[^?\s'"]*\?([^/\s'"]*=[^\s'"]*))?""")


def _producers(value: Any) -> Any:
    """Return the id of the task whose output a value is, or a list or a dict of that. Otherwise None."""
    if isinstance(value, dict):
        by_key = {key: _producers(item) for key, item in value.items()}
        return by_key if any(by_key.values()) else None
    if isinstance(value, list | tuple):
        return [_producers(item) for item in value]
    if isinstance(value, XComArg) and hasattr(value, "operator"):
        return value.operator.task_id
    return None


def unrendered(value: Any) -> Any:
    """Undo what a template does to None, a list or a dict. The settings class reads numbers and booleans."""
    if isinstance(value, str) and (value == "None" or value.startswith(("[", "{"))):
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(value)
    # A mapped task's output is fetched as it is read, which must happen on this thread.
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [item if isinstance(item, str) else unrendered(item) for item in value]
    return value


class StoreOperator(BaseOperator):
    """A task on a store. A subclass writes ``work``, and gets the retry rules and the Report tab."""

    # The UI shows the Report tab for any operator with this template field.
    template_fields: Sequence[str] = ("store_conn_id",)
    #: These would fail the same way again, so the task's retries are not spent on them.
    final_errors: ClassVar[tuple[type[Exception], ...]] = (SettingsError, DataError, NotCurrentError)

    def __init__(self, *, store_conn_id: str = ArtifactStoreHook.default_conn_name, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.store_conn_id = store_conn_id
        if self.has_dag():
            # Declared, the outlet lets the UI's graph of assets show which task feeds which DAG.
            self.add_outlets([task_alias(self.dag_id, self.task_id)])

    def render_template(self, content: Any, *args: Any, **kwargs: Any) -> Any:
        """Mask the credentials in URLs, before Airflow stores the rendered fields."""
        rendered = super().render_template(content, *args, **kwargs)
        if isinstance(rendered, str | list | tuple):
            for login, query in _URL_CREDENTIALS.findall(str(rendered)):
                if login:
                    mask_secret(login)
                if query:
                    mask_secret(query)
        return rendered

    def work(self, hook: ArtifactStoreHook) -> Any:
        """Return the task's result. An artifact is returned as its reference, and shown in the Report tab."""
        raise NotImplementedError

    def execute(self, context: Context) -> Any:
        try:
            result = self.work(ArtifactStoreHook(self.store_conn_id))
        except self.final_errors as error:
            record_failure(error, final=True)
            raise AirflowFailException(str(error)) from None
        except BaseException as error:
            record_failure(error, final=False)
            raise
        if not isinstance(result, feedmill.Artifact):
            return result
        record_artifact(result, self.store_conn_id)
        return result.reference


class JobOperator(StoreOperator):
    """Runs a feedmill job and returns its artifact's reference.

    A subclass names its ``settings_class`` and spells out that class's own settings in ``__init__``, as Airflow
    needs for ``default_args`` and ``partial``. Its template fields and ``:param:`` lines come from that class.
    """

    settings_class: ClassVar[type[JobSettings]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "settings_class" in vars(cls):
            help_texts = {**cls.settings_class.help(), **_CONNECTIONS}
            help_texts["name"] = "The artifact's name. Default: ``<dag_id>.<task_id>``."
            del help_texts["store"]
            code = cls.settings_class.marked(CODE) + cls.settings_class.marked(CALLBACK)
            cls.template_fields = tuple(name for name in help_texts if name not in code)
            parameters = "\n".join(f":param {name}: {text}" for name, text in help_texts.items())
            cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '')}\n\n{parameters}\n"

    def __init__(
        self,
        *,
        source: Any,
        name: str | None = None,
        partition: str | int | None = None,
        threads: int | str | None = None,
        memory: int | str | None = None,
        max_bad_rows: int | str = 0,
        reuse: bool | str = True,
        stage: bool | str = False,
        expect: dict[str, str] | str | None = None,
        check: Callable[..., str | None] | str | None = None,
        require: str | None = None,
        encoding: str = "utf-8",
        separator: str | None = None,
        decimal: str = ".",
        header: bool | str | None = None,
        missing: list[str] | str | None = None,
        quoting: str | None = None,
        store_conn_id: str = ArtifactStoreHook.default_conn_name,
        source_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(store_conn_id=store_conn_id, **kwargs)
        self._input_producers: dict[str, Any] = {}
        self.source = source
        self.name = name
        self.partition = partition
        self.threads = threads
        self.memory = memory
        self.max_bad_rows = max_bad_rows
        self.reuse = reuse
        self.stage = stage
        self.expect = expect
        self.check = check
        self.require = require
        self.encoding = encoding
        self.separator = separator
        self.decimal = decimal
        self.header = header
        self.missing = missing
        self.quoting = quoting
        self.source_conn_id = source_conn_id

    def __setattr__(self, key: str, value: Any) -> None:
        super().__setattr__(key, value)
        # Rendering replaces an upstream's output with its XCom, and forgets which task that was.
        if key in self.template_fields:
            producers = _producers(value)
            if producers and any(producers):
                self._input_producers[key] = producers

    def work(self, hook: ArtifactStoreHook) -> Any:
        return hook.run(self._settings(hook), self.source_connection())

    def source_connection(self) -> str | None:
        """Return the id of the sources' connection, if there is one."""
        return unrendered(self.source_conn_id) or None

    def _settings(self, hook: ArtifactStoreHook) -> JobSettings:
        """Return the job's settings, from this operator's rendered fields."""
        values = {name: getattr(self, name) for name in self.settings_class.__struct_fields__ if name != "store"}
        for name in values.keys() & set(self.template_fields):
            values[name] = unrendered(values[name])
        for name in self._input_producers.keys() & self.settings_class.marked(INPUT):
            values[name] = self._from_upstream(hook, values[name], self._input_producers[name])
        given = {name: value for name, value in values.items() if value is not None}
        return self.settings_class.parse({"name": f"{self.dag_id}.{self.task_id}", **given})

    def _from_upstream(self, hook: ArtifactStoreHook, value: Any, producer: Any) -> Any:
        """Return an upstream task's output. Under ``airflow tasks test``, its newest version stands in for it."""
        if isinstance(producer, dict):
            return {key: self._from_upstream(hook, item, producer.get(key)) for key, item in value.items()}
        if isinstance(producer, list):
            return [self._from_upstream(hook, *pair) for pair in zip(value, producer, strict=True)]
        if value or producer is None:
            return value
        if not in_tasks_test():
            raise DataError(f"The upstream task {producer} returned nothing to read.")
        return hook.stand_in_for(producer)
