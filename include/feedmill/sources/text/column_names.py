"""What the names of columns say about them."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+")
_PUNCTUATION = re.compile(r"[\W_]+")
# Words such as citing and cited, or payer and payee, have this much in common.
_MIN_STEM_LETTERS = 3


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_ID_WORDS = _set_of("id ids idx index key no nr num number code name uid uuid")
# These say which end of an edge a column is, and nothing of what its ids stand for.
_END_WORDS = _set_of(
    "source src from head start target tgt dst dest destination to tail end origin left right first second other "
    "in out node nodes vertex entity subject object parent child sender receiver recipient friend follower followee "
    "followed following follows neighbor neighbour manager boss prev previous next citing cited reference caller "
    "callee winner loser ancestor descendant partner contact related similar input output ego alter who whom "
    "row col column home away begin finish upstream downstream before after old new von nach quelle ziel de vers "
    "desde hasta origen origem destino 起点 终点"
)
# Things that tables often have a column of.
_THING_WORDS = _set_of(
    "user item product customer person people member employee actor actress film movie title author paper book "
    "artist song track album gene protein drug disease page url link site domain host account company city country "
    "airport station group team player tag word token term query document doc category class label type relation "
    "predicate weight score rating count value time timestamp date year image img data text feature vector embedding "
    "student teacher course school patient doctor client supplier vendor seller buyer store shop order "
    "brand owner driver director writer genre topic skill job project task package module dependency repo file "
    "recipe ingredient species compound device session ip email phone address location place region article post "
    "video game club organization department"
)
_USUAL_WORDS = _ID_WORDS | _END_WORDS | _THING_WORDS
_ROW_NUMBER_NAMES = _set_of("unnamed0 unnamed01 unnamed02 index idx row rowid rownum rownumber level0 indexlevel0")
_ROW_ID_NAMES = _set_of("id no nr pk edge edgeid linkid recordid")
_RELATION_WORDS = _set_of("relation relationship rel predicate interaction")
_EVENT_NAMES = _set_of("event eventtype action behavior behaviour")
_QUANTITY_NAMES = _set_of("year quarter month week day dayofweek dayofmonth hour count size score rating")
_SELF_REFERENCE_WORDS = _set_of("parent manager boss prev previous next reply")
_TIME_WORDS = _set_of("time timestamp ts date datetime day")


def plain_name(name: str) -> str:
    """Return a name without its case and punctuation, so that ``UserID`` is ``user_id``."""
    return _PUNCTUATION.sub("", name).casefold()


def are_unlike(first: str, second: str) -> bool:
    """Whether two columns' names stand for different things, as ``user_id`` and ``movieId`` do."""
    first_thing = _thing_named(first)
    second_thing = _thing_named(second)
    if not first_thing or not second_thing:
        return False
    if set(first_thing) & set(second_thing):
        return False
    share_stem = first_thing[0][:_MIN_STEM_LETTERS] == second_thing[0][:_MIN_STEM_LETTERS]
    has_verb_ending = any(thing[0].endswith(("ed", "ee", "ing")) for thing in (first_thing, second_thing))
    return not (share_stem and has_verb_ending)


def name_two_ends(first: str, second: str) -> bool:
    """Whether two names are like ``user_id`` and ``friend_id``, or ``home_team`` and ``away_team``."""
    end_count = sum(not _END_WORDS.isdisjoint(_words(name)) for name in (first, second))
    are_ids = names_id(first) and names_id(second)
    return not are_unlike(first, second) and (end_count == 2 or (end_count == 1 and are_ids))


def is_usual_name(name: str) -> bool:
    """Whether a cell has a word that names of columns often have, and no number but 1 or 2."""
    words = _words(name)
    if any(word.isdecimal() and word not in ("1", "2") for word in words):
        return False
    usual = [word for word in words if not _USUAL_WORDS.isdisjoint(_stems_of(word))]
    if " " in name and not names_id(name):  # "New York" is no such name, but "From Node" is.
        return all(word in usual or len(word) == 1 for word in words) and bool(usual)
    return bool(usual)


def names_id(name: str) -> bool:
    """Whether a name is like ``item_id``."""
    return not _ID_WORDS.isdisjoint(_words(name)[-1:])


def names_row_number(name: str) -> bool:
    """Whether a name is one that pandas or R gives to the numbers of the rows. That may be no name at all."""
    return not plain_name(name) or plain_name(name) in _ROW_NUMBER_NAMES


def names_row_id(name: str) -> bool:
    """Whether a name is one that a database gives to a table's own key."""
    return plain_name(name) in _ROW_ID_NAMES


def names_relation(name: str) -> bool:
    return not _RELATION_WORDS.isdisjoint(_words(name))


def names_event(name: str) -> bool:
    """Whether a name is one that a log gives to what was done, such as a view or a purchase."""
    return plain_name(name) in _EVENT_NAMES


def names_quantity(name: str) -> bool:
    """Whether a name is that of an amount, or of a part of a date."""
    return plain_name(name) in _QUANTITY_NAMES


def names_other_row(name: str) -> bool:
    """Whether a name is like ``parent_id``, which refers to another row of the same table."""
    return not _SELF_REFERENCE_WORDS.isdisjoint(_words(name))


def names_time(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(_words(name))


def _stems_of(word: str) -> tuple[str, ...]:
    return word, word.removesuffix("s"), word.removesuffix("id")


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


def _thing_named(name: str) -> list[str]:
    """Return the words of a name that say what its ids stand for."""
    words = [word.removesuffix("id") for word in _words(name) if word not in _ID_WORDS]
    things = [word for word in words if len(word) > 1 and not word.isdecimal()]
    return [word for word in things if word not in _END_WORDS]
