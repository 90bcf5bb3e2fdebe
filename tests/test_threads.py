"""Threaded evaluation preserves order, bounds memory and is reproducible."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from oracles import build_design_data, build_synthetic_posterior

import bambi_circmix as cm
from bambi_circmix._utils import memory, threads


@pytest.mark.parametrize("core_count", [1, 3, 64])
def test_map_with_prefetch_bounds_pending_items(core_count, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: core_count)
    started = []
    results = []

    def record_and_square(i):
        started.append(i)
        return i * i

    for square in threads.map_with_prefetch(record_and_square, range(50)):
        results.append(square)
        assert len(started) <= len(results) + 4
    assert results == [i * i for i in range(50)]


def test_map_with_prefetch_propagates_exception():
    with pytest.raises(ZeroDivisionError):
        list(threads.map_with_prefetch(lambda i: 1 / (i - 7), range(20)))


def test_results_are_independent_of_core_count(monkeypatch):
    model = cm.Model(bmb.Formula("y ~ x + (1|animal)"), build_design_data())
    idata = build_synthetic_posterior(model, sd=1e-9)
    results = []
    monkeypatch.setattr(memory, "_BLOCK_SIZE", 5000)
    for core_count in (1, 4):
        monkeypatch.setattr("os.cpu_count", lambda count=core_count: count)
        predicted = model.predict(idata, "response", inplace=False, random_seed=1)
        tables = cm.predictive_check(model, idata), cm.density(model, idata)
        results.append((predicted["posterior_predictive"]["y"].values, *tables))
    np.testing.assert_array_equal(results[0][0], results[1][0])
    for serial, parallel in zip(results[0][1:], results[1][1:], strict=True):
        pd.testing.assert_frame_equal(serial, parallel, check_exact=True)
    # The draws' parameters are equal, so blocks with identical seeds would repeat their angles.
    assert len(np.unique(results[0][0][..., 0].round(4))) > 75
