"""Artifacts, their manifests, and the logs that say which version is current. docs/store.md has the protocol.

From the top down:

- ``store``, ``resolving``, ``catalog`` and ``vocabulary``: what users and jobs call.
- ``erasing`` and ``forgetting``: taking a person out of versions, and out of vocabularies.
- ``pruning``, ``retention`` and ``removal``: choosing what goes. ``inventory`` and ``deleting``: making it go.
- ``decisions``: rollback, promote, reject and pins. ``listing`` and ``lineage``: what those commands show.
- ``draft``, ``draft_files`` and ``known_files``: writing a version.
- ``history``, ``status`` and ``refused_dumps``: logging what jobs publish, and the rules for what is current.
- ``artifact`` and ``leases``: reading a version, and keeping it meanwhile.
- ``entry_log`` and ``log_index``: the log itself.
- ``backends``, ``disk``, ``object_storage``, ``clouds`` and their interface ``storage``: where the bytes are.
- ``cache``: this machine's copies of remote files.
- ``formats``, ``address``, ``remote``, ``credentials``, ``locks``, ``links`` and ``durable``: what all of those share.
"""
