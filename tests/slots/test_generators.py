import sys

import numpy as np
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.support import lines_of, read_with_paddle, rejects_of, run

SCRIPT = """
import feedmill

class Words(feedmill.MultiSlotStringDataGenerator):
    def __init__(self, slot="words"):
        self.slot = slot

    def generate_sample(self, line):
        def samples():
            label, *words = line.split(" ")
            yield zip(["label", self.slot], [[label], words])
        return samples

if __name__ == "__main__":
    Words().run_from_stdin(proto_filename="feed.proto")
"""


class Evaluate(feedmill.MultiSlotDataGenerator):
    """Each line is a Python expression for its sample."""

    def generate_sample(self, line):
        print("noise")
        return lambda: [eval(line, {"np": np})]


@pytest.fixture
def evaluate(store, write):
    def evaluate(*lines, **settings):
        return feedmill.encode_slots(write("rows", "\n".join(lines)), generator=Evaluate, store=store, **settings)

    return evaluate


def test_a_file_of_the_users_runs_in_input_order_and_again_each_time(store, write):
    source = write("rows", "".join(f"{row % 2} {row + 1} 7\r\n" for row in range(60_000)))
    settings = {"generator": f"{write('words.py', SCRIPT)}:Words", "generator_args": {"slot": "ids"}, "threads": 3}
    artifact = feedmill.encode_slots(source, store=store, **settings)
    assert lines_of(artifact) == [b"1 %d 2 %d 7" % (row % 2, row + 1) for row in range(60_000)]
    assert 'name: "ids"' in (artifact.path / "data_feed.proto").read_text()
    assert feedmill.encode_slots(source, store=store, **settings).version != artifact.version


def test_the_same_file_runs_as_a_script(write, tmp_path):
    script = write("words.py", SCRIPT)
    assert run(sys.executable, script, input="0 5 6\n1 7\n", cwd=tmp_path).stdout == "1 0 2 5 6\n1 1 1 7\n"
    assert 'name: "words"' in (tmp_path / "feed.proto").read_text()
    assert (
        "standard input line 2: slot words is empty"
        in run(sys.executable, script, input="0 5\n1\n", cwd=tmp_path).stderr
    )


def test_run_from_memory_and_batches(capsys):
    class Reversed(feedmill.MultiSlotDataset):
        def generate_sample(self, line):
            return lambda: ([("id", [number])] for number in range(1, 6))

        def generate_batch(self, samples):
            return lambda: reversed(samples)

    generator = Reversed()
    generator.set_batch(2)
    generator.run_from_memory()
    assert capsys.readouterr().out.split()[1::2] == ["2", "1", "4", "3", "5"]
    with pytest.raises(SettingsError, match="Hadoop"):
        generator.run_from_memory(is_local=False)


def test_paddle_reads_what_a_generator_made(evaluate):
    artifact = evaluate(
        '[("label", [False]), ("ids", np.array([3, 2**64 - 1], np.uint64)), ("x", (1, -2))]',
        "None",
        '[("label", [np.True_]), ("ids", [4]), ("x", np.float32([0.5, 0]))]',
    )
    assert lines_of(artifact) == [b"1 0 2 3 18446744073709551615 2 1 -2", b"1 1 1 4 2 0.5 0.0"]
    assert read_with_paddle(artifact, "memory") == [
        {"label": [0], "ids": [3, 2**64 - 1], "x": [1, -2]},
        {"label": [1], "ids": [4], "x": [0.5, 0]},
    ]


def test_each_kind_of_bad_sample_is_named(evaluate):
    causes = {
        '[("a", []), ("b", [1])]': "slot a is empty",
        '[("a", [1]), ("b", [-1])]': "slot b has an integer outside",
        '[("a", [np.nan]), ("b", [1])]': "slot a has a value that is not a finite number",
        '[("a", ["1 2"]), ("b", [5])]': "several words",
        '[("a", "12"), ("b", [1])]': "text in place of a list",
        '[("b", [1]), ("a", [1])]': "expected the slots ['a', 'b']",
        "1 / 0": "ZeroDivisionError",
    }
    good = '[("a", [1]), ("b", [2])]'
    artifact = evaluate(good, *causes, good, max_bad_rows=len(causes))
    assert lines_of(artifact) == [b"1 1 1 2"] * 2
    for line, (cause, row) in enumerate(zip(causes.values(), rejects_of(artifact), strict=True), 2):
        assert (row["line"], cause in row["cause"]) == (line, True), row


def test_a_generator_that_cannot_work_is_named(store, write, evaluate):
    with pytest.raises(SettingsError, match="No module named 'nosuch'"):
        feedmill.encode_slots(write("rows", "1"), generator="nosuch:Class", store=store)
    with pytest.raises(DataError, match="no samples"):
        evaluate("None")
    with pytest.raises(OSError, match="ended with code 3"):
        evaluate("__import__('os')._exit(3)")
