import json
import random

from tests.slots.rows import hashed
from tests.support import lines_of, rejects_of

VALUES = ["0", "-12", "1.50", "2E+3", "1e5", "true", "false", "null", '""', '"dé"', f'"{"long " * 30}"', '"{a: 1,}"']


def expected_line(line):
    """Return what Python's parser makes of a line, with its numbers as they are written, or None if it is bad."""
    try:
        record = json.loads(line, parse_int=str, parse_float=str)
        texts = [{True: "1", False: "0"}.get(record.get(key), record.get(key)) for key in ("a", "a long key")]
    except (ValueError, AttributeError):
        return None
    return " ".join(f"1 {hashed(text or '-')}" for text in texts).encode()


def test_plain_lines_and_their_near_misses_are_read_as_python_reads_them(job):
    rng = random.Random(0)
    slots = [{"name": key, "hash": {}, "fill": "-"} for key in ("a", "a long key")]

    def plain_line():
        keys = rng.choices(["a", "a long key", "a long kez", "ab"], k=rng.randint(1, 4))
        space = rng.choice(["", " "])
        return "{" + f",{space}".join(f'"{key}"{space}:{space}{rng.choice(VALUES)}' for key in keys) + "}"

    for _ in range(60):
        line = plain_line()
        place = rng.choice([0, len(line) - 1, *rng.choices(range(len(line)), k=6)])
        changed = line[:place] + rng.choice(["", "0", ".", "e", "-", ",", ":", '"', "}", "\t"]) + line[place + 1 :]
        lines = ['{"a":1,"a long key":2}', *(plain_line() for _ in range(5)), changed]
        artifact = job("\n".join(lines), *slots, max_bad_rows=1)
        assert lines_of(artifact) == list(filter(None, map(expected_line, lines)))
        if expected_line(changed) is None:
            assert [reject["line"] for reject in rejects_of(artifact)] == [7]
