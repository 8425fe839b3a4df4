# From the checkout's top folder, `. scripts/airflow_env.sh` points airflow and feedmill at the demo's home and store.
. .venv/bin/activate
eval "$(python scripts/demo.py --print-environment)"
