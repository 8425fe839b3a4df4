import pytest

import feedmill
from feedmill.core.spelling import in_command_spelling
from feedmill.errors import SettingsError, question, setting


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (f"Set {setting('header', True)} or {setting('header', False)}.", "Set --header or --no-header."),
        (f"Set {setting('columns', [0, 'b'])}.", "Set --columns 0,b."),
        ('Set node_types=("user", "item").', "Set --node-types user,item."),
        ("(or set " + setting("separator", "\t") + ")", "(or set --separator '\\t')"),
        (f"Set {setting('expect', {'*': 'any'})}.", """Set --expect '{"*": "any"}'."""),
        (
            "Fix it, or set max_bad_rows to set such rows aside.",
            "Fix it, or set --max-bad-rows to set such rows aside.",
        ),
        ("More than max_bad_rows=0.1% are bad", "More than --max-bad-rows 0.1% are bad"),
        ('/p/header=1/a line 2: "x header=True set name"', '/p/header=1/a line 2: "x header=True set name"'),
    ],
)
def test_the_command_spells_settings_as_its_options(message, expected):
    assert in_command_spelling(message) == expected


def test_a_question_shows_the_place_the_row_and_the_setting():
    error = question("a.csv", 3, b"x\ty", "this could be a header", f"Set {setting('header', True)}.")
    assert str(error) == 'a.csv line 3: this could be a header: "x\\ty".\nSet header=True.'


@pytest.mark.parametrize(
    ("values", "sentence"),
    [
        ({"duplicates": "sum"}, "duplicates is one of 'count', 'merge', not 'sum'."),
        ({"threads": 0}, "threads is a whole number from 1 to 1024, not 0."),
        ({"header": "perhaps"}, "header is true or false, not 'perhaps'."),
        ({"columns": [1]}, "columns is a list of 2 to 3 items, not [1]."),
        ({"separator": '"'}, "separator is 1 to 8 characters"),
        ({"node_types": ["a:b", "c"]}, "node_types[0] is "),
        ({"seperator": ","}, "Did you mean separator?"),
    ],
)
def test_a_wrong_setting_gets_a_sentence_with_the_choices(values, sentence):
    with pytest.raises(SettingsError) as raised:
        feedmill.build_graph.settings.parse({"source": "a", **values})
    assert sentence in str(raised.value)
    assert "regex" not in str(raised.value)


@pytest.mark.parametrize(
    ("written", "separator"),
    [(r"\t", "\t"), (r"\x01", "\x01"), (r"\001", "\x01"), (r"\u0001", "\x01"), ("::", "::"), ("\\", "\\"), ("§", "§")],
)
def test_a_separator_may_be_written_as_in_a_shell(written, separator):
    assert feedmill.build_graph.settings.parse({"source": "a", "separator": written}).separator == separator
