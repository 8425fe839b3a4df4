"""Python runs this as it starts, if the folder is on its path. Airflow spends a quarter of a command collecting."""

import gc

gc.set_threshold(200_000)
