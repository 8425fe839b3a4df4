import itertools
import random

import msgspec
import networkx as nx
import pytest

from feedmill.errors import DataError, SettingsError
from feedmill.sources.reading_log import Form, ReadingLog
from feedmill.sources.text import detection
from feedmill.sources.text.column_names import are_unlike
from feedmill.sources.text.detection import detect_table
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.roles import assign_roles
from tests.sources.tables import EDGES, LABELLED, VECTORS, WALKS, named, read_table, text_file

TRIPLES = "".join(f"{number} {number % 2} {(number * 7 + 3) % 30}\n" for number in range(5, 35))


@pytest.fixture
def read(write, tmp_path):
    """Return a function that reads some texts as one source, and gives rows as ``"a b|c d"``."""

    def read(expected, *texts, **options):
        files = [text_file(write(f"part-{number}", text), **options) for number, text in enumerate(texts)]
        return "|".join(" ".join(row) for row in read_table(tmp_path, files, expected))

    return read


@pytest.mark.parametrize(
    ("expected", "text", "rows"),
    [
        (EDGES, "cy,dee\nann,bob\n", "cy dee|ann bob"),
        (EDGES, "Ada Lind,Snowfall\nBo Ek,Snowfall\nBo Ek,Harbour\n", "Ada Lind Snowfall|Bo Ek Snowfall|Bo Ek Harbour"),
        (EDGES, "Madonna,Evita\nBo Ek,Snowfall\nAl Ek,Harbour\n", "Madonna Evita|Bo Ek Snowfall|Al Ek Harbour"),
        (EDGES, "user1,item1\nuser2,item2\nuser3,item7\n", "user1 item1|user2 item2|user3 item7"),
        (EDGES, "parent,child\nchild,toy\n", "parent child|child toy"),
        (EDGES, "0 1 5\n1 2 3\n2 3 1\n", "0 1 5|1 2 3|2 3 1"),
        (EDGES, "std::list std::sort\nstd::map std::pair\n", "std::list std::sort|std::map std::pair"),
        (EDGES, "actor,film\nAda Lind,Snowfall\nBo Ek,Snowfall\n", "Ada Lind Snowfall|Bo Ek Snowfall"),
        (EDGES, "gene_a gene_b score\nG1 G2 490\nG1 G3 198\n", "G1 G2|G1 G3"),
        (EDGES, "citing,cited\n1,2\n", "1 2"),
        (EDGES, "Report of May\nciting,cited\n1,2\n", "1 2"),
        (EDGES, "Target;Weights;SOURCE\nb;9;a\n", "a b 9"),
        (EDGES, "id,follower_id,followee_id\n1,10,20\n2,10,30\n3,20,30\n", "10 20|10 30|20 30"),
        (EDGES, "id,parent_id,depth\n1,1,0\n2,1,1\n3,2,2\n", "1 1|2 1|3 2"),
        (EDGES, ",a,b\n0,x,y\n1,y,z\n", "x y|y z"),
        (EDGES, ",0,1\n0,7,8\n1,8,9\n", "7 8|8 9"),
        (EDGES, '"a" "b"\n"1" 7 8\n"2" 8 9\n', "7 8|8 9"),
        (EDGES, "date,payer,payee\n2024-01-01,7,8\n2024-01-01,8,9\n", "7 8|8 9"),
        (EDGES, "ann\tlikes\tbob\nbob\tlikes\tcy\n", "ann bob|bob cy"),
        (EDGES, "subject,predicate,object\n1,0,2\n", "1 2"),
        (EDGES, "1::10::5::978300760\n1::20::3::978302109\n", "1 10 5|1 20 3"),
        (EDGES, "1\x012\n2\x013\n", "1 2|2 3"),
        (EDGES, "source,target\na,b\nsource,target\nb,c\n\ufeffsource,target\nc,d\n", "a b|b c|c d"),
        (EDGES, "citing,cited\n1,2\nciting,cited\n2,3\n", "1 2|2 3"),
        (VECTORS, ', 0.5 1\n" 2 3\nthe 4 5\n', ', 0.5 1|" 2 3|the 4 5'),
        (VECTORS, "0 0.5 1\n1 2.5 3\n", "0 0.5 1|1 2.5 3"),
        (VECTORS, "item_id,e0,e1\n501,0.1,0.2\n", "501 0.1 0.2"),
        (VECTORS, ",item_id,e0,e1\n0,501,0.1,0.2\n1,502,0.3,0.4\n", "501 0.1 0.2|502 0.3 0.4"),
        (VECTORS, ",0,1\n0,0.1,0.2\n1,0.3,0.4\n", "0 0.1 0.2|1 0.3 0.4"),
        (VECTORS, "0,1,item_id\n0.1,0.2,7\n", "7 0.1 0.2"),
        (VECTORS, ",word,0,1\n0,hat,0.1,0.2\n", "hat 0.1 0.2"),
        (VECTORS, "key,a,b,\n7,0.5,1,\n", "7 0.5 1"),
        (VECTORS, "item_id,e0,e1\n", ""),
        (VECTORS, ",UserID,e0\n0,ann,0.1\n1,ann,0.2\n", "ann 0.1|ann 0.2"),
        (EDGES, "New York,Kansas City\nRome,Oslo\n", "New York Kansas City|Rome Oslo"),
        (VECTORS, "x,y,word\n0.25,0.5,apple\n", "apple 0.25 0.5"),
        (VECTORS, "0.25,0.5,apple\n0.5,1.5,pear\n", "apple 0.25 0.5|pear 0.5 1.5"),
        (VECTORS, "id,title,e0,e1\n7,Hat,0.1,0.2\n", "7 0.1 0.2"),
        (VECTORS, 'id,year,v\n7,1999,"[0.1, 0.2]"\n', "7 [0.1, 0.2]"),
        (VECTORS, "7,0.1 0.2\n8,0.3 0.4\n", "7 0.1 0.2|8 0.3 0.4"),
        (VECTORS, '"V1" "V2"\n"apple" 0.1 0.2\n"pear" 0.3 0.4\n', "apple 0.1 0.2|pear 0.3 0.4"),
        (VECTORS, 'item_id,embedding\nann,"[0.1, 0.2]"\n', "ann [0.1, 0.2]"),
        (VECTORS, "id|embedding\n7|[0.1, 0.2]\n", "7 [0.1, 0.2]"),
        (VECTORS, "\tembedding\tid\n0\t[0.1, 0.2]\t57\n", "57 [0.1, 0.2]"),
        (VECTORS, 'word\tx\n"a""b"\t1\n"c\nd"\t2\ne\t3\n', 'a"b 1|c\nd 2|e 3'),
        (EDGES, "row,col,data\n1,2,0.5\n2,3,2\n", "1 2|2 3"),
        (WALKS, "0\n1\n2,2\n4\n5\n", "0|1|4|5"),
        (LABELLED, "QUJD\t3\nREVG\t4\n", "3 QUJD|4 REVG"),
        (LABELLED, "picture,label\nQUJD,3\n", "3 QUJD"),
        (LABELLED, "person\tphoto\n3\tQUJD\n", "3 QUJD"),
        (named("b", "a"), "A;x;B\n1;2;3\n", "3 1"),
        (named("city"), "city\nnew york\n", "new york"),
        (named("b", names=("a", "b")), "1,x\n2,y\n", "x|y"),
        (named("a", "b"), "a\tb\n1\t\\N\n\\N\t\\N\n2\tnan\n", "1 | |2 nan"),
        (named("a", "b"), 'a,b\n1,"27\\" screen"\n0,"c:\\\\"\n', '1 27" screen|0 c:\\'),
        (named("a", "b"), 'a,b\n1,"x\\",y"\n', '1 x",y'),
        (named("a", "b"), 'a,b\n1,"c:\\"\n0,"say ""hi"""\n', '1 c:\\|0 say "hi"'),
        (named("a", "b"), 'a,b\n1,"sizes\n8,9"\n0,hat\n', "1 sizes\n8,9|0 hat"),
        (named("a", "b"), 'a\tb\n1\t"Weird\n2\tx\n3\ty\n4\t27"\n', '1 "Weird|2 x|3 y|4 27"'),
        (WALKS, "# made today\n1\n2\t3\n", "1"),
    ],
)
def test_a_file_with_one_sensible_reading_is_read(read, expected, text, rows):
    assert read(expected, text) == rows


@pytest.mark.parametrize(
    ("expected", "text", "row", "advice"),
    [
        (EDGES, "person,friend\nann,bob\nbob,cy\n", "person,friend", "header=True"),
        (EDGES, "Pilot,Team\nAda Lind,Red\nBo Ek,Red\n", "Pilot,Team", "header=True"),
        (EDGES, "u,v\nann,bob\nbob,cy\n", "u,v", "header=True"),
        (EDGES, "1:2\n2:3\n", "1:2", 'separator=":"'),
        (EDGES, "1||2\n2||3\n", "1||2", 'separator="||"'),
        (VECTORS, "e0,e1\n1.0,0.0\n0.0,1.0\n", "1.0 0.0", "no key"),
        (VECTORS, ",wer,e0\n0,ann,0.1\n1,ann,0.2\n", "0 ann", 'key_column="wer"'),
        (named("a", names=("a", "b")), "label,query\n1,x\n", "label,query", "header=True"),
        (EDGES, "pilot,crew\nAda Lind,Red\nBo Ek,Blue\n", "pilot,crew", "header=False"),
        (EDGES, "wer,wen\n" + "ann,bob\nbob,cy\n" * 20, "wer,wen", "header=True"),
        (EDGES, "from,to\nto,the\nthe,from\n", "from,to", "header=False"),
        (EDGES, "ann,bob\nsource,target\ncy,dee\n", "source,target", "header=False"),
        (EDGES, "id,a,b\n1,1,2\n2,1,3\n3,2,3\n", "1 1 2", 'columns=["a", "b"]'),
        (EDGES, "1,10,20\n2,10,30\n3,20,30\n", "1 10 20", "columns=[1, 2]"),
        (EDGES, TRIPLES, "5 1 8", "columns=[0, 2]"),
        (EDGES, "1 2 978300760\n", "1 2 978300760", "columns=[0, 1]"),
        (EDGES, "1 2 x\n1 3 y\n", "1 2 x", "columns=[0, 1]"),
        (EDGES, "ann bob 0,5\n", "ann bob 0,5", 'decimal=","'),
        (EDGES, "source,target\na,b\ntarget,source\nc,d\n", "target,source", "apart"),
        (VECTORS, "0.25\t-0.5\n-0.75\t0.375\n", "0.25 -0.5", "no key"),
        (VECTORS, "0,501,0.1,0.2\n1,502,0.3,0.4\n", "0 501", 'key_column="1"'),
        (VECTORS, "id,word,x\n0,hat,0.1\n1,cap,0.3\n", "0 hat", 'key_column="word"'),
        (VECTORS, "id,year,e0,e1\n7,1999,0.1,0.2\n", "7 1999", 'vector_column="e[0-9]*"'),
        (LABELLED, "1234\t3\n", "1234 3", "layout"),
        (WALKS, "my walks\n1 2\n2 3\n", "my walks", "header=False"),
        (named("a", "b"), 'a\tb\n1\t"Weird\n2\t27"\n', "Weird", 'quoting="none"'),
        (named("a", "b"), 'a,b\n1,"Weird\n2,x\n3,y\n4,27"\n', "Weird", 'quoting="csv"'),
        (named("a", "b"), "a,b\n" + "1,x\n" * 20_000 + '1,"27\\" screen"\n', "line 20002", 'quoting="backslash"'),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_file_with_two_readings_shows_the_row_and_names_the_setting(read, expected, text, row, advice):
    with pytest.raises(SettingsError) as raised:
        read(expected, text)
    assert row in str(raised.value)
    assert advice in str(raised.value)
    assert "max_bad_rows" not in str(raised.value)


def test_the_settings_settle_it(read):
    assert read(EDGES, "person,friend\nann,bob\n", header=True) == "ann bob"
    assert read(EDGES, "person,friend\nann,bob\n", header=False) == "person friend|ann bob"
    assert read(EDGES, "a b<>c\n", separator="<>") == "a b c"
    assert read(named("a", "b"), 'a\tb\n1\t"Weird\n2\t27"\n', quoting="none") == '1 "Weird|2 27"'
    assert read(named("a", "b"), 'a\tb\n1\t"Weird\n2\t27"\n', quoting="csv") == "1 Weird\n2\t27"
    assert read(named("a", "b"), "a,b\nNA,NAB\n", missing=("NA",)) == " NAB"


@pytest.mark.parametrize("ids", ["numbers", "words"])
def test_plain_edge_lists_do_not_ask(write, ids):
    rng = random.Random(0)
    for number in range(150):
        count = rng.choice([4, 30, 1000])
        words = ["".join(rng.choices("bcdfgklmqvwxz", k=5)) for _ in range(count)]
        nodes = words if ids == "words" else range(count)
        edges = [(rng.choice(nodes), rng.choice(nodes), rng.randint(1, 5)) for _ in range(rng.choice([2, 10, 100]))]
        edges = sorted(edges) if number % 2 else edges
        width = rng.choice([2, 3])
        text = "".join(" ".join(map(str, edge[:width])) + "\n" for edge in edges)
        layout = detect_table(FileHead(text_file(write("edges", text))), EDGES)
        assert (layout.has_header, layout.position("source"), layout.position("target")) == (False, 0, 1), text


def test_weighted_edges_into_a_few_hubs_are_no_triples(write):
    rng = random.Random(0)
    for graph in (nx.star_graph(40), nx.karate_club_graph(), nx.complete_bipartite_graph(3, 30), nx.complete_graph(6)):
        text = "".join(f"{leaf} {hub} {rng.randint(1, 500)}\n" for hub, leaf in graph.edges)
        assert detect_table(FileHead(text_file(write("edges", text))), EDGES).position("weight") == 2


@pytest.mark.parametrize("shards", [1, 3])
def test_a_header_in_the_first_part_holds_for_all_in_any_order(write, tmp_path, shards):
    texts = {"xaa": "target,source\nb,a\n", "xab": "c,b\n" * 20_000, "xac": "d,c\n"}
    files = [text_file(write(name, text)) for name, text in texts.items()]
    for order in itertools.permutations(files):
        assert {"".join(row) for row in read_table(tmp_path, order, EDGES, shards)} == {"ab", "bc", "cd"}


def test_the_files_of_a_source_agree(read):
    assert read(named("b"), "a,b\n1,x\n", "2,y\n") == "x|y"
    assert read(named("b"), "2,y\n", "a,b\n1,x\n") == "y|x"
    assert read(EDGES, "wer,wen\nann,bob\n", "cy,dee\n", "wer,wen\ndee,ann\n", header=True) == "ann bob|cy dee|dee ann"
    assert read(EDGES, "citing,cited\n", "citing,cited\n1,2\n") == "1 2"
    assert read(EDGES, "source;target\nann;bob\n", "cat,dan\n") == "ann bob|cat dan"
    assert read(EDGES, "target,source\nb,a\n", "source,target\nb,c\n") == "a b|b c"
    with pytest.raises(SettingsError, match="different orders"):
        read(EDGES, "target,source\nb,a\n", "source,target\nb,c\n", "c,d\n")
    with pytest.raises(SettingsError, match="may or may not hold"):
        read(EDGES, "1,2\n2,3\n", "target,source\n4,3\n")
    with pytest.raises(DataError, match="expected a header with the column 'b'"):
        read(named("b"), "a,b\n1,x\n", "a,c\n2,y\n")


def test_a_stray_quote_does_not_reach_into_the_next_file(read):
    assert read(named("a", "b"), 'a,b\n1,"x\n', 'a,b\n2,y"\n') == '1 "x|2 y"'


@pytest.mark.parametrize(
    ("expected", "text"),
    [
        (EDGES, "1\t2\n"),
        (EDGES, "ann,bob\ncy,dee\n"),
        (EDGES, "source,target\nann,bob\n"),
        (VECTORS, "hat 0.5 1.5\ncap 1 2\n"),
        (named("a"), "a,b\n1,x\n"),
        (LABELLED, "1\tQUJD\n2\tQUJD\n"),
        (WALKS, "1\t2\t3\n4\t5\n"),
    ],
)
def test_files_like_the_first_need_no_detection(read, monkeypatch, expected, text):
    calls = []
    monkeypatch.setattr(detection, "detect_table", lambda *given: calls.append(1) or detect_table(*given))
    read(expected, *[text] * 50)
    assert len(calls) <= 16


def test_columns_of_a_table_format_get_their_roles_likewise():
    rows = [[b"0", b"501", b"[]"], [b"1", b"502", b"[]"]]
    assert assign_roles(VECTORS, ["index", "item_id", "v"], rows, "a") == {"key": (1,), "vector": (2,)}
    assert assign_roles(EDGES, ["to", "from"], [], "a") == {"source": (1,), "target": (0,)}


def test_names_say_whether_two_ends_are_of_one_kind():
    unlike = ["user_id item_id", "userId movieId", "actor film", "customer custom_item", "USERID ITEMID"]
    alike = ["source target", "citing cited", "follower_id followee_id", "gene_a gene_b", "user_id friend_id", "u v"]
    alike += ["protein1 protein2", "FromNodeId ToNodeId", "payer payee", "id parent_id", "0 1", "from_user to_user"]
    assert [pair for pair in unlike + alike if are_unlike(*pair.split())] == unlike


@pytest.mark.parametrize("shards", [1, 3])
def test_how_files_were_read_is_the_same_for_any_shards(write, tmp_path, shards):
    text = "source,note,target\n" + "1,x,2\n" * 400_000 + "source,note,target\n"
    files = [text_file(write("a", text)), text_file(write("b", text[:25])), text_file(write("c", "3,y,4\n"))]
    counters = []
    detector_rows = read_table(tmp_path, files, EDGES, shards, counters=counters)
    log = ReadingLog()
    for counter in counters:
        log.merge(msgspec.msgpack.decode(msgspec.msgpack.encode(counter.reading), type=ReadingLog))
    record = log.as_json()
    assert len(detector_rows) == sum(counter.rows for counter in counters) == 400_002
    assert [(form["header"], form["files"]) for form in record["forms"]] == [(True, 2), (False, 1)]
    assert record["forms"][0]["columns"] == [["source", "source"], ["note", "skipped"], ["target", "target"]]
    assert record["skipped"] == [{"what": "repeated headers", "count": 1, "example": files[0].url}]


def test_the_record_is_bounded(write):
    log = ReadingLog()
    file = text_file(write("a", "1\n"))
    for number in range(500):
        log.add(file, Form("text", columns=tuple((f"{number} {place}" * 50, "skipped") for place in range(300))))
    record = log.as_json()
    assert sum(form["files"] for form in record["forms"]) == 500
    assert len(msgspec.json.encode(record)) < 300_000
