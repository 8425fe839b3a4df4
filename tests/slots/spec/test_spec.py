import pytest

import feedmill
from feedmill.errors import SettingsError
from tests.support import lines_of, run_sharded


@pytest.mark.parametrize(
    ("slots", "message"),
    [
        ("[]", "a list of 1 to 20000 items"),
        ("[{name: a, hsah: {}}]", "unknown field `hsah`"),
        ("[{name: a}, {name: a}]", "two slots are named 'a'"),
        ("[{name: a, log1p: true}]", "need type: float"),
        ("[{name: a, dense: true, split: ','}]", "cannot be split"),
        ("[{name: a, pad: 0}]", "drops a pad of 0"),
        ("[{name: a, fill: none}]", "fill is wrong in slot a"),
        ("[{name: a, buckets: [2, 1]}]", "rising order"),
        ("[{name: a, cross: [b, c]}]", "a cross needs hash or vocabulary"),
        ("[{name: a, hash: {}, vocabulary: {}}]", "not both"),
        ("[{name: a, hash: {first_id: 0}}]", "drops id 0"),
        ("[{name: a, vocabulary: {}, pad: 3}]", "below the vocabulary's first_id"),
        ("[{name: a/b, vocabulary: {}}]", "give its vocabulary a name"),
        ("[{name: a, vocabulary: {}}, {name: b, vocabulary: {name: a, min_count: 2}}]", "different settings"),
        ("[{name: a, type: float, standardise: true, subtract: 1}]", "takes the place of"),
        ("[{name: a", "spec.yaml"),
    ],
)
def test_a_wrong_spec_is_refused_before_the_data_is_looked_for(store, write, slots, message):
    with pytest.raises(SettingsError, match=message):
        feedmill.encode_slots("nowhere", spec=write("spec.yaml", f"slots: {slots}"), store=store)


def test_a_changed_spec_runs_again(store, write):
    def version(spec):
        return feedmill.encode_slots(rows, spec=spec, store=store).version

    rows = write("rows", "a\n1\n")
    sparse = {"slots": [{"name": "a"}]}
    dense = {"slots": [{"name": "a", "dense": True}]}
    assert version(sparse) == version(sparse) != version(dense)


def test_shards_get_the_spec_as_it_was_written(store, write):
    slots = """
    - {name: 7, columns: [a], buckets: [1, .inf]}
    - {name: big, columns: [b], fill: 123456789012345678901234567890, hash: {function: xxh64}}
    - {name: x, type: float, columns: [{column: a, clip: [-.inf, 2], standardise: true}]}
    """
    settings = {"source": write("rows", "a,b\n0,\n3,x\n"), "spec": write("spec.yaml", f"slots:{slots}"), "store": store}
    single = feedmill.encode_slots(name="single", **settings)
    sharded = run_sharded(feedmill.encode_slots, 2, **settings)
    assert (lines_of(sharded), sharded.details) == (lines_of(single), single.details)
