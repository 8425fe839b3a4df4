FROM python:3.11-slim-bookworm

ENV AIRFLOW_HOME=/opt/airflow NUMBA_CACHE_DIR=/opt/kernels PIP_NO_CACHE_DIR=1
WORKDIR /opt/feedmill

# The tested versions, in a layer that a change of feedmill's own code leaves alone.
COPY pyproject.toml requirements.txt ./
RUN pip install "pip>=25.1" && pip install --constraint requirements.txt --group cluster

COPY README.md LICENSE ./
COPY include include
COPY plugins plugins
RUN pip install --constraint requirements.txt ".[airflow,neighbours,s3,serve,sql]" \
    && useradd --create-home --uid 50000 airflow \
    && install --directory --owner airflow /opt/airflow /opt/airflow/logs /opt/airflow/login /opt/kernels

COPY dags dags
COPY scripts scripts
USER airflow
# Kernels are compiled for this processor. On another kind, each container compiles them once more.
RUN python scripts/compile_kernels.py
