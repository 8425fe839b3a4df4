"""feedmill's Airflow provider: operators, the store's hook, and helpers for DAG files."""
