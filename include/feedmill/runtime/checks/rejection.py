"""The error of a run whose version has failed its checks."""

import json

from feedmill.errors import CheckError
from feedmill.runtime.checks.checker import USERS_CHECK, failures
from feedmill.store.address import SCHEME
from feedmill.store.artifact import Artifact

_MAX_FAILURES_SHOWN = 8


def check_error(artifact: Artifact) -> CheckError:
    """Return the error that says what has moved, and how to accept it."""
    failed = failures(artifact.manifest.checks)
    address = repr(artifact).removeprefix(SCHEME)
    count = "a check" if len(failed) == 1 else f"{len(failed)} checks"
    is_test = artifact.not_current == "test"
    outcome = "Outside a test it would be rejected." if is_test else "It is stored as rejected, and is not current."
    lines = [f"{address} failed {count}. {outcome}"]
    lines += [f"- {record.reason}" for record in failed[:_MAX_FAILURES_SHOWN]]
    if len(failed) > _MAX_FAILURES_SHOWN:
        lines.append(f"- The report has {len(failed) - _MAX_FAILURES_SHOWN} more.")
    if not is_test:
        form = " (or the DAG promote_artifact)" if artifact.manifest.producer else ""
        lines.append(f"If this is right, accept it with the command{form}: feedmill promote {address}")
    waivers = {record.name: "any" for record in failed[:_MAX_FAILURES_SHOWN] if record.name != USERS_CHECK}
    if waivers:
        lines.append(f"To waive it for every run, set expect to {json.dumps(waivers, ensure_ascii=False)}")
    error = CheckError("\n".join(lines))
    error.reference = artifact.reference
    return error
