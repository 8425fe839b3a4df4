import pytest

from feedmill.errors import DataError, SettingsError
from tests.shuffle.rows import label_first, random_rows, shuffle
from tests.support import contents, lines_of, rejects_of


def test_each_files_layout_is_detected_and_url_safe_text_is_standardised(store, write):
    sources = [write("first", "007\t-_-_\n"), write("last", "QUI=\t12\t\n")]
    assert sorted(lines_of(shuffle(sources, store))) == [b"+/+/\t007", b"QUI=\t12"]
    ambiguous = write("digits", "1234\t5678\n")
    with pytest.raises(SettingsError, match="label_first or label_last"):
        shuffle(ambiguous, store)
    assert lines_of(shuffle(ambiguous, store, layout="label_first")) == [b"5678\t1234"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1\tQUJD\textra", "found 3 fields"),
        ("-1\tQUJD", "label"),
        ("1\t" + "A" * 70 + "*A", "alphabet"),
        ("1\tQU=D", "alphabet"),
        ("1\tQ===", "alphabet"),
        ("1\tQUJ", "multiple of 4"),
        ("1\t", "multiple of 4"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(store, write, line, cause):
    with pytest.raises(DataError, match=f"line 3: .*{cause}"):
        shuffle(write("rows", f"1\tQUJD\n2\tQUJD\n{line}\n"), store)


def test_a_header_names_the_two_columns_among_others(store, write):
    artifact = shuffle(write("rows", ",image,label,split\n0,QUJD,7,a\n1,QUI=,8,b\n"), store)
    assert sorted(lines_of(artifact)) == [b"QUI=\t8", b"QUJD\t7"]
    (form,) = artifact.manifest.reading["forms"]
    assert (form["separator"], form["header"]) == (",", True)
    assert [role for _, role in form["columns"]] == ["skipped", "base64", "label", "skipped"]


@pytest.mark.parametrize("text", ["one\ntwo\n", "abcd\t1\tQUJD\nefgh\t2\tQUI=\n", "name,label,x\nabcd,1,QUJD\n"])
def test_rows_of_another_form_get_a_question_and_are_no_bad_rows(store, write, text):
    with pytest.raises(SettingsError, match=r'(?s)expected two columns.*layout="lines"'):
        shuffle(write("rows", text), store, max_bad_rows=5)


def test_rejected_rows_leave_the_clean_files_rows(store, write):
    rows = random_rows(100, longest=9000)
    mixed = shuffle(write("mixed", label_first([*rows[:40], (b"QU*-", b"1"), *rows[40:]])), store, max_bad_rows=1)
    assert [(row["line"], row["text"]) for row in rejects_of(mixed)] == [(41, "1\tQU*-")]
    assert sorted(lines_of(mixed)) == sorted(b"\t".join(row) for row in rows)


def test_lines_are_untouched_and_not_mixed_with_checked_rows_unasked(store, write):
    lines = [b' a\t"b" ', b"# c", b"\xff-_", b"x" * 20_000]
    artifact = shuffle(write("lines", b"\n".join(lines)), store, layout="lines", name="lines")
    assert (list(contents(artifact)), sorted(lines_of(artifact))) == (["part-00000"], sorted(lines))
    with pytest.raises(SettingsError, match="Only some of the sources are whole lines"):
        shuffle([artifact, write("rows", "1\tQUJD\n")], store)
