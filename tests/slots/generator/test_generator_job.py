import os
import re
from functools import partial

import numpy as np
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.slots.generator.examples import SCRIPT, Numbers, long_rows
from tests.support import lines_of, rejects_of, run_sharded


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


def test_numpys_values_and_booleans_are_written_as_numbers(evaluate):
    artifact = evaluate(
        '[("label", [False]), ("ids", np.array([3, 2**64 - 1], np.uint64)), ("x", (1, np.int8(-2)))]',
        "None",
        '(("label", [np.True_]), (np.str_("ids"), range(4, 5)), ["x", [np.float32(0.5), np.float64(0)]])',
    )
    assert lines_of(artifact) == [b"1 0 2 3 18446744073709551615 2 1 -2", b"1 1 1 4 2 0.5 0.0"]
    described = [[slot[key] for key in ("type", "dense_width", "min", "max")] for slot in statistics_of(artifact)]
    assert described == [["uint64", 1, 0, 1], ["uint64", None, 3, 2**64 - 1], ["float", 2, -2, 1]]


def statistics_of(artifact):
    return artifact.details["slot_statistics"]


@pytest.mark.parametrize("shards", [None, 2])
def test_one_float_anywhere_makes_a_slot_float_and_its_negatives_right(store, write, shards):
    def encode(odd_ones, **settings):
        settings |= {"source": write("rows", long_rows(odd_ones)), "generator": Numbers, "store": store, "threads": 2}
        return run_sharded(feedmill.encode_slots, shards, **settings) if shards else feedmill.encode_slots(**settings)

    artifact = encode({600: "x -1", 2999: "x 0.5"})
    assert (statistics_of(artifact)[0]["type"], lines_of(artifact)[599]) == ("float", b"1 -1")
    artifact = encode({600: "x -1", 2500: "y 1"}, max_bad_rows=2, part_size=100)
    assert (statistics_of(artifact)[0]["type"], lines_of(artifact)) == ("uint64", [b"1 1"] * 2998)
    assert [row["line"] for row in rejects_of(artifact)] == [600, 2500]


@pytest.mark.parametrize("lines", [[1], range(260, 900)])
def test_other_slot_names_are_blamed_on_their_own_lines(store, write, lines):
    source = write("rows", long_rows(dict.fromkeys(lines, "y 1")))
    artifact = feedmill.encode_slots(source, generator=Numbers, store=store, max_bad_rows="50%")
    assert [row["line"] for row in rejects_of(artifact)] == list(lines)
    assert rejects_of(artifact)[0]["cause"] == "expected the slots ['x'], but got ['y']"


def test_a_paddlerec_reader_gets_its_init_and_may_give_instance_ids(store, write):
    class Reader(feedmill.MultiSlotStringDataGenerator):
        def init(self, config):
            self.slot = config["slot"]
            self.seen = 0

        def generate_sample(self, line):
            self.seen += 1
            return lambda: [[("ins_id", [line]), (self.slot, [str(self.seen)])]]

    settings = {"generator": Reader, "generator_args": {"config": {"slot": "n"}}, "store": store, "max_bad_rows": 1}
    artifact = feedmill.encode_slots(write("rows", "née\ntwo words\nb-2\n"), **settings)
    rows = feedmill.read_slots(artifact).read_all().to_pylist()
    assert rows == [{"instance_id": "née", "n": [1]}, {"instance_id": "b-2", "n": [3]}]


def test_each_kind_of_bad_sample_is_named(evaluate):
    causes = {
        '[("a", []), ("b", [1])]': "slot a is empty",
        '[("a", [1]), ("b", [-1])]': "slot b has an integer outside",
        '[("a", [np.nan]), ("b", [1])]': "slot a has a value that is not a finite number",
        '[("a", ["1 2"]), ("b", [5])]': "slot a has a value that is not a finite number",
        '[("a", [1]), ("b", [1e39])]': "slot b has a value that is not a finite number",
        '[("a", [[1]]), ("b", [1])]': "slot a has a value that is not a finite number",
        '[("a", [1]), ("b", [2**64])]': "slot b has an integer outside",
        """[("a", [1]), ("b", ['1",'])]""": "slot b has a value that is not a finite number",
        '[("a", [1]), ("b", [object()])]': "neither a number nor a list",
        '[("a", [1])]': "but got ['a']",
        '{"a": [1], "b": [1]}': "pairs of a name and a list",
        '[("a", "12"), ("b", [1])]': "in place of a list",
        '[("b", [1]), ("a", [1])]': "expected the slots ['a', 'b']",
        '[("a", ["true"]), ("b", [1])]': "slot a has a value that is not a finite number",
        '[("a", ["1\\n2"]), ("b", [1])]': "slot a has a value that is not a finite number",
        '[("a", [None]), ("b", [1])]': "slot a has a value that is not a finite number",
        '[("a", map(int, "x")), ("b", [1])]': "cannot be written: ValueError",
        '[("a", 1), ("b", [1])]': 'slot a has "1" in place of a list',
        '[("a", [1], 2), ("b", [1])]': "pairs of a name and a list",
        '[(["a"], [1]), ("b", [1])]': "pairs of a name and a list",
        '[("a", [1]), ("a", [1])]': "names that differ",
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
    with pytest.raises(DataError, match=r"rows line 2: the generator raised ZeroDivisionError"):
        evaluate("None", "1 / 0")
    with pytest.raises(OSError, match="ended with code 3"):
        evaluate("__import__('os')._exit(3)")


def test_an_instance_id_is_one_word(evaluate):
    ids = ['["null"]', "[7]", "[None]", "[[1]]", '[""]', '["a", "b"]', """['a"b']"""]
    artifact = evaluate(*(f'[("ins_id", {values}), ("x", [1])]' for values in ids), max_bad_rows=5)
    assert lines_of(artifact) == [b"1 null 1 1", b"1 7 1 1"]
    assert {row["cause"] for row in rejects_of(artifact)} == {
        "slot ins_id is the instance id or its content, so it must be one word"
    }


def test_a_generator_may_use_its_lists_again(store, write):
    class Growing(feedmill.MultiSlotDataGenerator):
        def generate_sample(self, line):
            def samples():
                history = []
                for word in line.split():
                    history.append(int(word))
                    yield [("history", history)]

            return samples

    artifact = feedmill.encode_slots(write("rows", "4 5 6\n"), generator=Growing, store=store)
    assert lines_of(artifact) == [b"1 4", b"2 4 5", b"3 4 5 6"]


def test_a_slot_of_nothing_but_negative_integers_is_named(evaluate):
    with pytest.raises(DataError, match=r"(?s)All 2 rows are bad.*line 1: slot a has an integer outside"):
        evaluate('[("a", [-1])]', '[("a", [-2])]', max_bad_rows=5)


class Exiting(feedmill.MultiSlotDataGenerator):
    def generate_sample(self, line):
        if line.startswith("exit"):
            os._exit(3)
        return lambda: [[("x", [1])]]


@pytest.mark.parametrize(("line", "shards"), [(1, None), (12, None), (2900, None), (2900, 2)])
def test_a_generator_that_exits_hard_is_named_with_its_lines(store, write, line, shards):
    """Line 12 is in a block that the trial reads ahead, and then abandons."""
    source = write("rows", long_rows({line: "exit"}))
    encode = partial(run_sharded, feedmill.encode_slots, shards) if shards else feedmill.encode_slots
    with pytest.raises(OSError, match="running Exiting ended with code 3") as raised:
        encode(source=source, generator=Exiting, store=store, threads=2)
    first, last = map(int, re.search(rf"handling {source} lines (\d+) to (\d+)\.", str(raised.value)).groups())
    assert first <= line <= last < first + 300


def test_a_float_in_a_bad_row_does_not_turn_ids_into_floats(evaluate):
    samples = [f'[("a", [{a}]), ("b", [{b}])]' for a, b in [(1, 2**24 + 1), (-1, 0.5), (3, -2)]]
    with pytest.raises(DataError, match="its only floats were in bad rows"):
        evaluate(*samples, max_bad_rows=2)
