"""A version is judged against the last good ones of its series, before it can become current."""

import math

import pytest

import feedmill
from feedmill.errors import SettingsError
from feedmill.runtime.checks.statistics import Bounds, Statistic, amount, share
from feedmill.runtime.job import Summary
from tests.runtime.upper_job import UpperJob, upper
from tests.simulation import false_alarms, healthy_year
from tests.support import FEEDMILL, run, run_sharded, task_of, versions_in


@pytest.fixture
def day(store, write):
    """Run the job on that many rows."""

    def day(rows, file="rows.txt", **settings):
        return upper(write(file, "a\n" * rows), **{"store": store, "name": "name", **settings})

    return day


@pytest.fixture
def measured(store, write, monkeypatch):
    """Run a job that has these statistics."""

    def measured(*statistics, **settings):
        monkeypatch.setattr(UpperJob, "summarise", lambda self, run: Summary({}, statistics=statistics))
        return upper(write("input", "a\n"), store=store, name="name", reuse=False, **settings)

    return measured


def statuses(store, name="name"):
    return [row["status"] for row in store.ls(name)]


def in_task(store, day=1, **fields):
    return feedmill.Store(store.url, task_of(day, attempt=f"day {day}", **fields))


def test_a_tenth_of_the_rows_is_rejected_and_the_error_says_how_to_accept_it(store, day):
    good = day(10_000)
    with pytest.raises(feedmill.CheckError) as raised:
        day(1000)
    version = raised.value.reference["version"]
    assert "rows_in fell from 10,000 to 1,000, below the limit of 2,500." in str(raised.value)
    assert f"feedmill promote name@{version}" in str(raised.value)
    assert '{"rows_in": "any"}' in str(raised.value)
    assert store.show("name").version == good.version
    assert statuses(store) == ["current", "rejected"]
    assert store.verify(f"name@{version}").manifest.baseline == [good.as_parent()]


def test_a_rejected_version_is_no_baseline(day):
    day(10_000)
    for rows in range(1000, 1010):
        with pytest.raises(feedmill.CheckError):
            day(rows)


@pytest.mark.parametrize("expect", [None, {"rows_in": "+-30%"}])
@pytest.mark.parametrize("next_day", [2001, 20_010], ids=["it stays", "it was one day"])
def test_after_a_change_is_accepted_the_next_day_passes(store, day, expect, next_day):
    for number in range(7):
        day(20_000 + number, expect=expect)
    with pytest.raises(feedmill.CheckError) as raised:
        day(2000, expect=expect)
    store.promote("name", raised.value.reference["version"])
    assert day(next_day, expect=expect).not_current is None


@pytest.mark.parametrize(("before", "after"), [(900, 3), (300, 30_000)])
def test_a_small_baseline_stops_nothing(day, before, after):
    day(before)
    assert day(after).not_current is None


def test_a_healthy_year_raises_no_alarm(measured):
    def run_day(day):
        measured(amount("rows_in", round(100_000 * day.traffic)))

    assert false_alarms(run_day, healthy_year()) == []


@pytest.mark.parametrize(
    ("first", "second", "is_series"),
    [
        ("rows.txt", "other.txt", False),
        ("part-1.txt", "part-2.txt", False),
        ("2025-01-31/rows.txt", "2025-02-01/rows.txt", True),
        ("rows-20250131.txt", "rows-20250201.txt", True),
    ],
)
def test_a_command_is_compared_only_with_those_on_the_same_file(store, day, first, second, is_series):
    day(10_000, first)
    assert bool(false_alarms(lambda _: day(10, second), list(healthy_year(days=1)))) == is_series


def test_a_task_is_compared_with_itself_whatever_it_reads(store, day):
    day(10_000, "first.txt", store=in_task(store, 1))
    day(10, "second.txt", store=in_task(store, 2, dag_id="other"))
    with pytest.raises(feedmill.CheckError, match="fell from 10,000 to 11"):
        day(11, "third.txt", store=in_task(store, 3))


@pytest.mark.parametrize(
    ("first", "second", "is_series"),
    [
        ("2025-01-31", "2025-02-01", True),
        ("dt=20250131", "dt=20250203", True),
        ("2025-01-31T23", "2025-02-01T00", True),
        ("2025-01", "2025-02", True),
        ("eu_2025-01-31", "eu_2025-02-01", True),
        ("eu_2025-01-31", "us_2025-02-01", False),
        ("2025-02-01", "2025-01-31", False),
        ("germany", "iceland", False),
        (0, 1, False),
    ],
)
def test_a_dated_partition_is_compared_with_the_days_before(day, first, second, is_series):
    day(10_000, "first.txt", partition=first)
    alarms = false_alarms(lambda _: day(10, "second.txt", partition=second), list(healthy_year(days=1)))
    assert bool(alarms) == is_series


def test_weeks_of_rejected_days_do_not_end_the_checks(day):
    day(10_000, partition="2025-01-01")
    for number in range(2, 20):
        with pytest.raises(feedmill.CheckError):
            day(10, partition=f"2025-01-{number:02}")


def test_a_damaged_baseline_does_not_block_its_replacement(day):
    (day(10_000).path / "_manifest.json").write_text("")
    assert day(10).not_current is None


def test_only_statistics_with_the_same_basis_are_compared(measured):
    measured(amount("walks", 10_000, basis=1), amount("nodes", 10_000))
    measured(amount("walks", 100, basis=2), amount("nodes", 10_000))
    with pytest.raises(feedmill.CheckError, match=r"failed a check.*\n- nodes fell"):
        measured(amount("walks", 1, basis=3), amount("nodes", 100))


def test_a_change_that_was_accepted_upstream_passes_downstream(store, day):
    def pipeline(source):
        middle = upper(source, store=store, name="middle")
        return upper(middle, store=store, name="last")

    pipeline(day(10_000))
    with pytest.raises(feedmill.CheckError) as raised:
        day(1000)
    last = pipeline(store.promote("name", raised.value.reference["version"]))
    assert [record.status for record in last.manifest.checks] == ["accepted"]


def test_a_pipeline_of_commands_on_another_file_is_not_compared(store, day):
    for rows, file in [(10_000, "large.txt"), (10, "small.txt")]:
        middle = upper(day(rows, file), store=store, name="middle")
        assert upper(middle, store=store, name="last").not_current is None


def test_a_longer_window_of_days_is_no_alarm(store, day):
    for number in range(1, 7):
        day(2000, partition=f"2025-01-0{number}")
    upper("artifact://name/2025-01-01..2025-01-01", store=store, name="window")
    assert upper("artifact://name/2025-01-01..2025-01-06", store=store, name="window").stats["rows_in"] == 12_000


def test_a_fixed_limit_holds_at_any_size_until_a_person_accepts_the_state(store, measured):
    def empty(**fields):
        return Statistic(name="fill", value=0, required=Bounds(low=0.001), **fields)

    with pytest.raises(feedmill.CheckError, match=r"fill is 0, below the limit of 0\.001") as raised:
        measured(empty())
    store.promote("name", raised.value.reference["version"])
    for _ in range(9):
        measured(empty())
    with pytest.raises(feedmill.CheckError):
        measured(empty(is_change=True))


def test_a_statistic_that_is_no_number_fails(measured):
    with pytest.raises(feedmill.CheckError, match="loss is not a finite number"):
        measured(Statistic(name="loss", value=math.nan, required=Bounds(high=10)))


@pytest.mark.parametrize("rate", [0.01, 0.03, 0.5, 1])
def test_a_share_may_move_by_chance_but_not_vanish(rate):
    allows = share("rate", rate, rows=2000).allows
    standard_error = math.sqrt(rate * (1 - rate) / 2000)
    assert rate - 3 * standard_error in allows
    assert rate + 3 * standard_error in allows
    assert 0 not in allows


@pytest.mark.parametrize(
    ("rule", "passing", "failing"),
    [
        (">=100", 100, 99),
        (">100", 101, 100),
        ("<= 1e2", 100, 101),
        ("90..110", 110, 111),
        ("==100", 100, 101),
        ("+-30%", 70, 131),
        ("-10%", 1000, 89),
        ("+10%", 1, 111),
    ],
)
def test_a_rule_holds_at_any_size(day, rule, passing, failing):
    day(100)
    with pytest.raises(feedmill.CheckError, match="rows_out"):
        day(failing, expect={"rows_out": rule})
    assert day(passing, expect={"rows_out": rule}).not_current is None


@pytest.mark.parametrize("expect", [{"*": "any"}, {"rows_*": "any"}, {"rows_in": ">=10"}])
def test_a_rule_replaces_the_default_check(day, expect):
    day(10_000)
    assert day(10, expect=expect).not_current is None


def test_the_most_exact_rule_counts(day):
    with pytest.raises(feedmill.CheckError, match="rows_in is 10"):
        day(10, expect={"rows_in": ">10", "*": "any"})


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ({"rows_in": "many"}, "A rule is a bound"),
        ({"rows_in": "9..1"}, "from low to high"),
        ({"rows": ">1"}, "a rule for rows, but the statistics are rows_in, rows_out, bad_rows"),
    ],
)
def test_a_wrong_rule_is_refused(store, day, expect, message):
    with pytest.raises(SettingsError, match=message):
        day(10, expect=expect)
    assert versions_in(store) == set()


def test_the_users_function_reads_the_new_version_and_its_baseline(any_store, day):
    def no_shorter(artifact, baseline):
        if baseline and artifact.data_files[0].stat().st_size < baseline[0].data_files[0].stat().st_size:
            return "It has shrunk."
        return None

    day(10, store=any_store, check=no_shorter)
    day(11, store=any_store, check=no_shorter)
    with pytest.raises(feedmill.CheckError, match=r"It has shrunk\."):
        day(10, store=any_store, check=no_shorter, expect={"*": "any"})
    assert statuses(any_store) == ["past", "current", "rejected"]


@pytest.mark.parametrize("answer", [True, False, ""])
def test_an_answer_that_could_mean_either_is_refused(store, day, answer):
    with pytest.raises(SettingsError, match="check returns a reason"):
        day(10, check=lambda artifact, baseline: answer)
    assert versions_in(store) == set()


def test_reuse_does_not_get_past_a_new_rule_unless_the_version_was_accepted(store, write):
    def again(**settings):
        return upper(source, store=store, name="name", **settings)

    source = write("rows.txt", "a\n")
    first = again()
    assert again(expect={"rows_in": "1..2"}, check=lambda *_: None).version == first.version
    with pytest.raises(feedmill.CheckError):
        again(check=lambda *_: "No.")
    with pytest.raises(feedmill.CheckError) as raised:
        again(expect={"rows_in": ">1"})
    accepted = store.promote("name", raised.value.reference["version"])
    assert again(expect={"rows_in": ">1"}).version == accepted.version


def test_a_retry_of_a_rejected_try_fails_again_and_stores_no_second_version(store, day):
    for try_number in (1, 2):
        with pytest.raises(feedmill.CheckError, match="promote_artifact"):
            day(10, store=in_task(store, try_number=try_number), expect={"rows_in": ">10"})
    assert statuses(store) == ["rejected"]


def test_a_test_run_fails_its_checks_too(store, day):
    with pytest.raises(feedmill.CheckError, match="Outside a test it would be rejected"):
        day(10, store=in_task(store, test=True), expect={"rows_in": ">10"})
    assert statuses(store) == ["test"]


def test_a_sharded_job_is_checked_and_leaves_only_its_version(store, write, day):
    day(10_000)
    with pytest.raises(feedmill.CheckError, match="fell from 10,000 to 100"):
        run_sharded(upper, 3, source=write("rows.txt", "a\n" * 100), store=store, name="name")
    assert statuses(store) == ["current", "rejected"]
    assert len(versions_in(store)) == 2


def test_the_command_takes_rules_and_a_function(store, write):
    rules = write("rules.py", "def few(artifact, baseline):\n    return 'Too few nodes.'\n")
    options = ["--store", store.url, "--expect", '{"edges": ">=2"}', "--check", f"{rules}:few"]
    done = run(*FEEDMILL, "build-graph", write("edges.tsv", "1\t2\n"), *options)
    assert (done.returncode, done.stdout) == (1, "")
    assert "- edges is 1, below the limit of 2." in done.stderr
    assert "- Too few nodes." in done.stderr
