"""Click logs to Paddle's MultiSlot text, by a spec or by the user's own generator.

``job`` runs either ``spec_stages`` or ``generator.stages``. By a spec, rows pass through these folders:

- ``spec`` says how columns become slots.
- ``inputs`` reads every kind of file into one form of batch.
- ``fit`` learns vocabularies and means, in a first pass.
- ``encode`` turns a batch into lines.
- ``statistics`` describes the rows, for ``checks`` and ``report``.

Both ways end in ``output``, which writes the parts and the proto. ``read_back`` reads those parts as Arrow batches.
"""
