"""The trainers in examples/, under torchrun."""

import re
import signal
import subprocess
import sys
import time

import psutil
import pytest

import feedmill
from tests.support import CHECKOUT, output_of, users_environment

pytestmark = pytest.mark.torch
EXAMPLES = CHECKOUT / "examples"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    pytest.importorskip("torch", reason="PyTorch is not installed: run make test-torch")
    environment = users_environment(
        FEEDMILL_STORE=str(tmp_path_factory.mktemp("store")),
        # torchrun's own store would listen on every address. With these, only gloo listens, on loopback.
        TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1",
        GLOO_SOCKET_IFNAME="lo",
        OMP_NUM_THREADS="1",
    )
    output_of(sys.executable, EXAMPLES / "make_data.py", env=environment)
    return environment


def torchrun(script, ranks, checkpoint):
    meeting = checkpoint.with_name(f"{checkpoint.stem}-{ranks}")
    return [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={meeting}.agents"),
        *(EXAMPLES / script, f"--checkpoint={checkpoint}", f"--init-method=file://{meeting}.ranks"),
    ]


def last_scores(printed):
    loss, accuracy, rows = re.findall(r"epoch 2: loss (\S+) and accuracy (\S+) on (\d+)", printed)[0]
    return float(loss), float(accuracy), int(rows)


def holdout_rows(environment, name):
    return feedmill.Store(environment["FEEDMILL_STORE"]).show(name).stats["holdout_rows"]


def test_the_classifier_learns_on_two_ranks(environment, tmp_path):
    _, accuracy, rows = last_scores(
        output_of(*torchrun("train_pictures.py", 2, tmp_path / "model.pt"), env=environment)
    )
    assert accuracy > 0.9
    assert rows == holdout_rows(environment, "shapes")


def test_a_run_that_is_killed_on_two_ranks_ends_on_one_as_if_it_had_gone_on(environment, tmp_path):
    expected = last_scores(output_of(*torchrun("train_clicks.py", 2, tmp_path / "whole.pt"), env=environment))
    assert expected[1] > 0.8  # Half of the rows are clicks.
    assert expected[2] == holdout_rows(environment, "clicks")

    checkpoint = tmp_path / "killed.pt"
    with subprocess.Popen(torchrun("train_clicks.py", 2, checkpoint), env=environment) as launcher:
        while not checkpoint.exists() and launcher.poll() is None:
            time.sleep(0.002)
        for process in [*psutil.Process(launcher.pid).children(recursive=True), launcher]:
            process.send_signal(signal.SIGKILL)
    printed = output_of(*torchrun("train_clicks.py", 1, checkpoint), env=environment)
    step, step_count = map(int, re.search(r"resumed in epoch 0 at step (\d+) of (\d+)", printed).groups())
    assert 0 < step < step_count
    assert last_scores(printed) == pytest.approx(expected, abs=0.002)
