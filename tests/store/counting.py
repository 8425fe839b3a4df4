"""Counts the requests that would go to an object store, whatever storage is in use."""

import functools
import math
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from unittest import mock

from feedmill.store.draft_uploads import DraftUploads
from feedmill.store.storage import Storage

NAMES_PER_REQUEST = 1000

_SINGLE_REQUESTS = ("is_there", "exists", "read", "read_range", "open", "create", "put", "stat", "copy", "tidy")
_LISTINGS = ("names", "files", "unfinished")


class Request(NamedTuple):
    #: The storage's method.
    method: str
    #: The key or the folder.
    key: str


class Requests(list):
    """The requests so far, in order."""

    def by_method(self):
        return Counter(request.method for request in self)

    def keys(self, *methods):
        """Return the key of each request that was made by one of those methods."""
        return [request.key for request in self if request.method in methods]


@contextmanager
def counting_requests():
    """Wrap every storage of this process, on any thread, and give the list of their requests.

    A listing or a removal counts once for each 1,000 names. A file that is read by its local path is not seen.
    """
    requests = Requests()
    inside = threading.local()

    def wrap(method):
        @functools.wraps(method)
        def counted(storage, *arguments, **options):
            if getattr(inside, "a_request", False):
                return method(storage, *arguments, **options)
            name = method.__name__
            names = 1
            if name == "remove":
                arguments = (list(arguments[0]), *arguments[1:])
                names = len(arguments[0])
            inside.a_request = True
            try:
                result = method(storage, *arguments, **options)
                if name in _LISTINGS:
                    names = max(len(result), 1)
                return result
            finally:
                inside.a_request = False
                key = next((argument for argument in arguments if isinstance(argument, str)), "")
                requests.extend([Request(name, key)] * math.ceil(names / NAMES_PER_REQUEST))

        return counted

    with ExitStack() as patches:
        for back_end in Storage.__subclasses__():
            for name in (*_SINGLE_REQUESTS, *_LISTINGS, "remove"):
                if hasattr(back_end, name):
                    patches.enter_context(mock.patch.object(back_end, name, wrap(getattr(back_end, name))))
        patches.enter_context(mock.patch.object(DraftUploads, "create", wrap(DraftUploads.create)))
        yield requests
