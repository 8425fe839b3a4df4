"""
### A swap that waits for a person

Loads vectors into a new version of a served table, but leaves that version staged. Check it in the **Report** tab of
`stage`, then answer under **Required Actions**. If you approve, it becomes current and servers pick it up. If you
reject it, or nobody answers in three days, it is recorded as rejected, and they keep what they have.

By default it reads the sample's embeddings, so run `graph_embeddings` first.
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLBranchOperator
from airflow.sdk import DAG, Param

from feedmill_airflow.operators import ParamDictSwapOperator, PromoteOperator, RejectOperator
from feedmill_airflow.templates import name_param

RETRIES: dict[str, Any] = {"retries": 2, "retry_delay": timedelta(minutes=1)}

with DAG(
    "approved_swap",
    schedule=None,
    # With one at a time, a late approval cannot replace a newer version.
    max_active_runs=1,
    tags=["feedmill", "example"],
    doc_md=__doc__,
    params={
        "source": Param(
            "artifact://sample.embeddings",
            type="string",
            minLength=1,
            title="Vectors",
            description="A file, a folder, a glob, a URL or an artifact.",
        ),
        "table": name_param("Served table", "The name that servers read.", default="sample.approved_vectors"),
    },
):
    staged = ParamDictSwapOperator(
        task_id="stage",
        source="{{ params.source }}",
        name="{{ params.table }}",
        stage=True,
        execution_timeout=timedelta(hours=6),
        **RETRIES,
    )
    approve = HITLBranchOperator(
        task_id="approve",
        subject="Serve the new version of {{ params.table }}?",
        body=(
            "{% set staged = ti.xcom_pull(task_ids='stage') %}"
            "Version `{{ staged.version }}` has {{ staged.stats['keys'] }} keys. "
            "The **Report** tab of `stage` shows what has changed."
        ),
        options=["Approve", "Reject"],
        options_mapping={"Approve": "promote", "Reject": "reject"},
        defaults="Reject",
        # Less than the seven days for which prune keeps a staged version.
        response_timeout=timedelta(days=3),
    )
    promote = PromoteOperator(task_id="promote", artifact=staged.output, **RETRIES)
    reject = RejectOperator(task_id="reject", artifact=staged.output, reason="Not approved.", **RETRIES)
    staged >> approve >> [promote, reject]
