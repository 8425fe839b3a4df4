from tests.slots.rows import values_of


def ids(job, words, vocabulary, **settings):
    return values_of(job("\n".join(["word", *words]), {"name": "word", "vocabulary": vocabulary}, **settings))


def test_a_full_vocabulary_keeps_its_values_and_takes_the_most_frequent(job):
    assert ids(job, "aab", {"max_size": 3}) == [3, 3, 4]
    assert ids(job, "cddb", {"max_size": 3}) == [1, 5, 5, 4]
    assert ids(job, "eeea", {"max_size": 3}) == [1, 1, 1, 3]


def test_counts_add_up_over_partitions_but_not_over_reruns(job):
    def day(number, words, **settings):
        return ids(job, words, {"min_count": 3, "count_over": 3}, partition=str(number), reuse=False, **settings)

    assert day(8, "ab") == [1, 1]
    for _ in range(3):
        assert day(9, "ab") == [1, 1]
    assert day(10, "ac") == [3, 1]
    assert day(11, "bc") == [1, 1]  # The first b is too long ago.
    assert day(12, "cc", stage=True) == [4, 4]
    assert day(13, "c", restart_vocabularies=True) == [1]
