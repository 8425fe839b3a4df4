"""What Airflow needs to know of this provider. Every Airflow process loads it, so it imports nothing."""

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "feedmill",
        "name": "feedmill",
        "description": "Operators that turn raw data into what trainers and model servers read.",
        "connection-types": [
            {
                "connection-type": "feedmill",
                "hook-class-name": "feedmill_airflow.hooks.ArtifactStoreHook",
                "hook-name": "feedmill store",
                "ui-field-behaviour": {
                    "hidden-fields": ["schema", "port"],
                    "relabeling": {"host": "Store", "login": "Access key or account", "password": "Secret key"},
                    "placeholders": {
                        "host": "/data/feedmill, s3://bucket/prefix, gs://… or az://…",
                        "extra": '{"endpoint_url": "…", "region_name": "…"} or {"aws_conn_id": "…"}',
                    },
                },
            }
        ],
        "config": {
            "feedmill": {
                "description": "Where feedmill keeps its artifacts.",
                "options": {
                    "store": {
                        "description": "The store's folder or URL, unless there is a connection feedmill_default.",
                        "version_added": "0.1.0",
                        "type": "string",
                        "example": "/data/feedmill",
                        "default": "{AIRFLOW_HOME}/feedmill",
                    }
                },
            }
        },
    }
