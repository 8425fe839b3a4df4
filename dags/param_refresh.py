"""
### A Paddle trainer's embeddings, served

Follows the donefiles in a trainer's output folder. It loads the newest base, then that base's patches in order, each
once, into the table `sparse_params`, which servers read with `feedmill.ParamDict`. A run that finds nothing new reads
no dump and publishes nothing. A dump that fails a check fails one run, and is then skipped. So is one that was
rolled back.

To schedule it on your own trainer: `airflow variables set param_refresh_source /data/output`. Until then it reads a
sample, and its table's name starts with `sample.`. For a model other than AdaGrad with 8 values of embedx, also set the
Variables `param_refresh_embedx_dim`, `param_refresh_embed_state` and `param_refresh_embedx_state`. For Paddle's
`SparseAccessor`, set `param_refresh_accessor` to `sparse`.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.sdk import DAG, CronTriggerTimetable, Param

from feedmill_airflow.operators import ParamDictSwapOperator
from feedmill_airflow.templates import DataSource

TRAINER = DataSource("param_refresh_source", sample=Path(__file__).parents[1] / "include/samples/trainer")


def row_param(name: str, title: str, description: str, default: int, maximum: int) -> Param:
    description = f"{description} From 0 to {maximum:,}. Default: the Variable param_refresh_{name}, or else {default}."
    return Param(None, type=["null", "integer"], minimum=0, maximum=maximum, title=title, description=description)


def row_setting(name: str) -> str:
    return f"{{{{ params.{name} if params.{name} is not none else var.value.get('param_refresh_{name}', none) }}}}"


with DAG(
    "param_refresh",
    schedule=CronTriggerTimetable("*/10 * * * *", timezone="UTC"),
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=1), "execution_timeout": timedelta(hours=3)},
    tags=["feedmill", "params"],
    doc_md=__doc__,
    params={
        "source": Param(
            None,
            type=["null", "string"],
            title="Trainer's output",
            description="The folder or URL that holds xbox_base_done.txt. "
            f"Default: the Variable {TRAINER.variable}, or else a sample.",
        ),
        "format": Param(
            "paddle",
            type="string",
            enum=["paddle", "slotted", "plain"],
            title="Format of the dumps",
            description="The parameter server's rows, `feasign slot v...` or `key v...`.",
        ),
        "accessor": Param(
            None,
            type=["null", "string"],
            enum=[None, "common", "double", "dymf", "sparse"],
            title="Accessor",
            description="The trainer's. Default: the Variable param_refresh_accessor, or else detect it.",
        ),
        "embedx_dim": row_param("embedx_dim", "Length of embedx", "As in the trainer's accessor.", 8, 65533),
        "embed_state": row_param("embed_state", "State after embed_w", "Adagrad keeps 1 number, Adam 4.", 1, 16),
        "embedx_state": row_param(
            "embedx_state", "State after embedx_w", "Adagrad keeps 1 number, Adam 2 x embedx + 2.", 1, 262144
        ),
        "max_shrink": Param(
            0.5,
            type="number",
            minimum=0,
            maximum=1,
            title="Largest loss of keys",
            description="A base that lacks more than this share of the served keys is rejected. From 0 to 1.",
        ),
        "reload": Param(
            False,
            type="boolean",
            title="Reload",
            description="Start again from the newest base, even with dumps that were rejected or rolled back.",
        ),
    },
):
    ParamDictSwapOperator(
        task_id="swap_params",
        source=TRAINER.template,
        name=TRAINER.name("sparse_params"),
        mode="follow",
        format="{{ params.format }}",
        accessor=row_setting("accessor"),
        embedx_dim=row_setting("embedx_dim"),
        embed_state=row_setting("embed_state"),
        embedx_state=row_setting("embedx_state"),
        max_shrink="{{ params.max_shrink }}",
        reuse="{{ not params.reload }}",
    )
