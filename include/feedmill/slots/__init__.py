"""Click logs to Paddle's MultiSlot text or to Arrow, by a spec or by the user's own generator.

``job`` runs either ``spec_stages`` or ``generator.stages``. By a spec, rows pass through these modules:

- ``spec`` says how columns become slots.
- ``inputs`` reads every kind of file into one form of batch.
- ``splitting`` sets the held-out rows apart.
- ``fit`` learns vocabularies and means, in a first pass.
- ``encode`` turns a batch into lines or columns.
- ``statistics`` describes the rows, for ``checks`` and ``report``.

Both ways end in ``parts`` and ``output``, which write the artifact. ``columns`` is the binary form of its rows, in
which ``read_back`` and the Loader read them. ``requests`` gives a server's rows that form too.
"""
