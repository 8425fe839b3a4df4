"""One SQL query over any sources, with DuckDB.

``staging`` copies each table's good rows to a scratch folder, ``database`` opens a DuckDB that can read only that
folder, and ``ordering`` makes the order of the result repeatable.
"""
