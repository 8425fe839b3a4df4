"""write_secrets.py FILE: makes the secrets that docker-compose.yaml needs. It never replaces a file."""

import base64
import os
import secrets
import sys

NAMES = ["ADMIN_PASSWORD", "API_SECRET_KEY", "POSTGRES_PASSWORD", "REDIS_PASSWORD", "S3_SECRET_KEY", "SERVE_TOKEN"]

values = {name: secrets.token_hex(20) for name in NAMES}
values["JWT_SECRET"] = secrets.token_hex(64)
values["FERNET_KEY"] = base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()
with open(os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
    file.writelines(f"{name}={value}\n" for name, value in values.items())
