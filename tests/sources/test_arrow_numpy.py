import numpy as np
import pyarrow as pa
import pytest

from feedmill.sources.values.arrow_numpy import arrow_view, numpy_view, valid_mask


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.uint64, np.float16, np.float64])
@pytest.mark.parametrize("span", [slice(0, 30), slice(11, 27), slice(3, 4), slice(4, 5), slice(5, 5)])
def test_views_agree_with_arrows_own_conversions(dtype, span):
    numbers = np.arange(30).astype(dtype)
    is_valid = np.arange(30) % 3 > 0
    array = pa.array(numbers, mask=~is_valid)[span]
    assert arrow_view(numbers, is_valid)[span] == array
    assert valid_mask(array).tolist() == array.is_valid().to_pylist()
    assert np.array_equal(numpy_view(array)[is_valid[span]], array.drop_null().to_numpy())
