"""What can be checked of S3's requests without a server."""

from itertools import pairwise

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from feedmill.store.clouds.s3 import copy_ranges
from feedmill.store.clouds.s3_http import authorization


@pytest.mark.parametrize("token", [None, "to/ken=="])
@pytest.mark.parametrize(("path", "query"), [("/a%20b/%C3%A9%2B~", ""), ("/b//c", "partNumber=2&uploadId=a%2Fb")])
def test_a_signature_is_botocores(token, path, query):
    keys = Credentials("key", "secret", token)
    request = AWSRequest("PUT", f"https://bucket.example{path}?{query}", headers={"if-none-match": "*"})
    S3SigV4Auth(keys, "s3", "eu-west-1").add_auth(request)
    headers = {name.lower(): value for name, value in request.headers.items()} | {"host": "bucket.example"}
    expected = headers.pop("authorization")
    assert authorization("PUT", path, query, headers, keys, "eu-west-1") == expected


@pytest.mark.parametrize("size", [1, 2**28 + 1, 489 * 2**30, 5 * 2**40])
def test_a_copy_of_any_size_keeps_to_the_limits_on_parts(size):
    ranges = copy_ranges(size)
    assert len(ranges) <= 10_000
    assert (ranges[0].start, ranges[-1].stop) == (0, size)
    assert all(
        first.stop == second.start and 5 * 2**20 <= len(first) <= 5 * 2**30 for first, second in pairwise(ranges)
    )
