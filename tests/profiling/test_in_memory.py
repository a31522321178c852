import pandas as pd
import pytest

from tests.selectors.in_memory import build_candidates


def test_in_memory_dataset_has_a_profile_but_no_spark_frame():
    table = pd.DataFrame({"x": [1.0, 2.0, 3.0, 4.0], "y": [0, 0, 1, 1]})
    labeled_data = build_candidates(table).labeled_data
    assert labeled_data.get_profile().rows == 4
    assert labeled_data.source.pass_count == 0
    with pytest.raises(TypeError, match="in-memory"):
        labeled_data.frame.count()
