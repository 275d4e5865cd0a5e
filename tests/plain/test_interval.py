import pytest
from scipy.stats import binomtest

from keras_lss.scoring import wilson_interval


@pytest.mark.parametrize(("solved", "count"), [(0, 1), (1, 1), (8, 10), (0, 256), (1_024, 1_024)])
def test_the_interval_of_a_score_is_scipys(solved, count):
    expected = binomtest(solved, count).proportion_ci(method="wilson")
    assert wilson_interval(solved, count) == pytest.approx(expected, abs=1e-6)
