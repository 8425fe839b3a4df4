"""``feedmill.Loader``, which feeds a trainer from artifacts.

Only ``formats`` knows what a row is. The rest sees *blocks* of rows:

- ``dataset`` lists the blocks of a source, and ``files`` fetches and checks them.
- ``order`` says which rows of which blocks a rank gets at each step.
- ``stream`` loads those blocks ahead, and has the format turn their rows into batches.
"""
