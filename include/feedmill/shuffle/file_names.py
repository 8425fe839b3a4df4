"""The names of the files in a shuffle's artifact."""

#: Names the ranks' files, one on a line. In a source folder, a file of this name lists the files to read.
FILE_LIST = "file_list.txt"
#: Paddle's description of MultiSlot rows.
DATA_FEED_PROTO = "data_feed.proto"


def rank_file_names(nranks: int, whole_lines: bool) -> list[str]:
    """Return the names of the ranks' files, in the order of the ranks."""
    if whole_lines:
        return [f"part-{rank:05d}" for rank in range(nranks)]
    return [f"base64_rank_{rank}" for rank in range(nranks)]
