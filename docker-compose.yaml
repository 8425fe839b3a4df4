# Airflow on Celery workers, with its artifacts on S3. `make up` writes the secrets to .env and starts it.
name: feedmill

x-airflow: &airflow
  image: feedmill
  build: .
  pull_policy: never
  restart: unless-stopped
  init: true
  environment:
    AIRFLOW__CORE__EXECUTOR: CeleryExecutor
    AIRFLOW__CORE__LOAD_EXAMPLES: "False"
    AIRFLOW__CORE__DAGS_FOLDER: /opt/feedmill/dags
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run make up}
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /opt/airflow/login/passwords.json
    AIRFLOW__API__BASE_URL: http://127.0.0.1:${UI_PORT:-8080}
    AIRFLOW__API__SECRET_KEY: ${API_SECRET_KEY:?run make up}
    AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run make up}
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?run make up}@postgres:5432/postgres
    AIRFLOW__CELERY__RESULT_BACKEND: db+postgresql+psycopg2://airflow:${POSTGRES_PASSWORD}@postgres:5432/postgres
    AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run make up}@redis:6379/0
    # A job uses every core that it finds. Add workers, not slots.
    AIRFLOW__CELERY__WORKER_CONCURRENCY: "1"
    # A task hears that it was marked failed with its next heartbeat, and a lost one is retried when they stop.
    AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL: "1"
    AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: "60"
    # Airflow can keep a stopped task's slot for all of this time.
    AIRFLOW__CORE__KILLED_TASK_CLEANUP_TIME: "5"
    AIRFLOW_CONN_FEEDMILL_DEFAULT: >-
      {"conn_type": "feedmill", "host": "s3://feedmill/store", "login": "feedmill",
      "password": "${S3_SECRET_KEY:?run make up}", "extra": {"endpoint_url": "http://s3:8333"}}
    AWS_EC2_METADATA_DISABLED: "true"
  volumes:
    - ./dags:/opt/feedmill/dags:ro
    - logs:/opt/airflow/logs
  depends_on:
    prepare: { condition: service_completed_successfully }

x-often: &often
  interval: 10s
  timeout: 30s
  retries: 6
  start_period: 60s

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
      POSTGRES_DB: postgres
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      <<: *often
      test: [CMD, pg_isready, --host=127.0.0.1, --username=airflow, --dbname=postgres]

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      <<: *often
      test: [CMD-SHELL, redis-cli ping | grep PONG]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port asks for a key, so the others stay inside the container.
    command: [server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -master.telemetry=false, -volume.max=0, -s3, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0]
    environment:
      AWS_ACCESS_KEY_ID: feedmill
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY}
    ports: ["127.0.0.1:${S3_PORT:-8333}:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      <<: *often
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:8333/healthz"]

  prepare:
    <<: *airflow
    restart: "no"
    command: [python, /opt/feedmill/scripts/prepare_cluster.py, "${ADMIN_PASSWORD:?run make up}"]
    volumes: ["login:/opt/airflow/login"]
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }
      s3: { condition: service_healthy }

  api-server:
    <<: *airflow
    command: [airflow, api-server]
    ports: ["127.0.0.1:${UI_PORT:-8080}:8080"]
    volumes: ["logs:/opt/airflow/logs", "login:/opt/airflow/login"]
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://api-server:8080/api/v2/monitor/health')"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    healthcheck:
      <<: *often
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *often
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  triggerer:
    <<: *airflow
    command: [airflow, triggerer, --skip-serve-logs]
    healthcheck:
      <<: *often
      test: [CMD, airflow, jobs, check, --job-type, TriggererJob, --local]

  # Each has its own scratch space and cache, in its container. More: make up WORKERS=8
  worker:
    <<: *airflow
    command: [airflow, celery, worker, --skip-serve-logs]
    deploy:
      replicas: ${WORKERS:-2}
    depends_on:
      api-server: { condition: service_healthy }
    healthcheck:
      <<: *often
      test: [CMD-SHELL, 'celery --app airflow.providers.celery.executors.celery_executor.app inspect ping --destination "celery@$$(hostname)"']

  # It is healthy only once its tables exist, so make up leaves it out. Start it with: docker compose up --detach serve
  serve:
    <<: *airflow
    profiles: [serve]
    command: feedmill serve ${SERVE_TABLES:-sample.node_vectors} --host 0.0.0.0 --port 8000 --workers 2
    environment:
      FEEDMILL_STORE: s3://feedmill/store
      # With none, the server refuses to start.
      FEEDMILL_SERVE_TOKEN: ${SERVE_TOKEN:-}
      FSSPEC_S3_ENDPOINT_URL: http://s3:8333
      AWS_ACCESS_KEY_ID: feedmill
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY}
      AWS_EC2_METADATA_DISABLED: "true"
    ports: ["127.0.0.1:${SERVE_PORT:-8000}:8000"]
    volumes: []
    stop_grace_period: 30s
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]

volumes:
  postgres:
  s3:
  logs:
  login:
