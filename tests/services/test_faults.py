"""Kills and full disks. After each, the current version is whole, a retry is right, and a prune leaves no litter."""

import signal
import subprocess
import sys

import pytest

import feedmill
from tests.runtime.upper_job import upper
from tests.services.doomed import JOBS
from tests.support import CHECKOUT, lines_of, output_of, run, task_of, users_environment, versions_in

pytestmark = pytest.mark.services

DOOMED = [sys.executable, "-m", "tests.services.doomed"]


def test_the_runner_is_killed_at_each_of_its_steps_on_the_disk(tmp_path):
    output = output_of(*DOOMED, "kill", "ranks", tmp_path, "all", cwd=CHECKOUT)
    kills, after_publishing = map(int, output.split())
    assert kills >= 20
    assert 0 < after_publishing < kills


@pytest.mark.parametrize("job", JOBS)
def test_each_job_is_killed_at_three_moments(tmp_path, job):
    kills, _ = output_of(*DOOMED, "kill", job, tmp_path, "three", cwd=CHECKOUT).split()
    assert kills == "3"


@pytest.mark.parametrize("job", JOBS)
def test_each_job_meets_a_full_disk(tmp_path, job):
    (tmp_path / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=32m small "$0" && exec "$@"'
    with_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path / "disk"]
    if run(*with_small_disk, "true").returncode:
        pytest.skip("this machine does not let a process mount a small disk of its own")
    done = run(*with_small_disk, *DOOMED, "fill", job, tmp_path, cwd=CHECKOUT)
    assert done.returncode == 0, done.stderr[-3000:]


ON_S3 = """
import sys, feedmill
from tests.runtime.upper_job import upper
from tests.services.doomed import JOBS
from tests.support import task_of
upper(sys.argv[1], store=feedmill.Store(sys.argv[2], task_of(attempt=sys.argv[3])))
"""


@pytest.mark.parametrize("last_request", ["?uploads", "partNumber=2", "/_manifest.json", "/log/0000000002.json"])
def test_the_runner_is_killed_while_it_stores_on_s3(s3, s3_store, proxy, write, last_request):
    first = upper(write("first", "a\n"), store=s3_store)
    source = write("second", (b"x" * 999_999 + b"\n") * 20)
    command = [sys.executable, "-c", ON_S3, source, s3_store.url, "attempt"]
    environment = users_environment(**s3.environment(proxy.endpoint))

    def kill_at_last_request(method, path):
        # The request itself still reaches the server.
        if method in ("PUT", "POST") and last_request in path:
            job.kill()

    with subprocess.Popen(command, env=environment, cwd=CHECKOUT) as job:
        proxy.fault = kill_at_last_request
    assert job.returncode == -signal.SIGKILL
    proxy.wait_until_idle()
    has_published = s3_store.verify("upper").version != first.version
    assert has_published == ("/log/" in last_request)

    retried = upper(source, store=feedmill.Store(s3_store.url, task_of(attempt="attempt", try_number=2)))
    assert [len(line) for line in lines_of(retried)] == [1_000_001] * 10 + [1_000_002] * 10
    s3_store.storage.remove_folder("upper/leases")  # Those of the failed runs expire after ten minutes.
    s3_store.prune(keep=1, days=0)
    assert versions_in(s3_store, "upper") == {s3_store.verify("upper").version} == {retried.version}
    assert s3_store.storage.unfinished("upper") == []
