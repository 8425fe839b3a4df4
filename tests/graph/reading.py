import pyarrow.parquet as pq


def walks_of(artifact):
    ids = pq.read_table(artifact.path / "_nodes.parquet")["id"].to_pylist()
    return [[ids[node] for node in walk] for walk in pq.read_table(artifact.uri)["walk"].to_pylist()]
