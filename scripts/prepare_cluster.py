"""prepare_cluster.py PASSWORD: gives docker-compose.yaml's Airflow its database, its login and its store's bucket."""

import json
import os
import subprocess
import sys
from pathlib import Path

import fsspec

subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True)

passwords = Path(os.environ["AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE"])
passwords.parent.mkdir(parents=True, exist_ok=True)
passwords.write_text(json.dumps({"admin": sys.argv[1]}))

store = json.loads(os.environ["AIRFLOW_CONN_FEEDMILL_DEFAULT"])
s3, root = fsspec.url_to_fs(store["host"], key=store["login"], secret=store["password"], **store["extra"])
s3.makedirs(root.partition("/")[0], exist_ok=True)
