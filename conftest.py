"""Examples use `lpmdp`, `sa` and `np` without importing them, and paths from the root."""

import matplotlib
import numpy as np
import pytest

import lpmdp

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace):
    doctest_namespace.update(lpmdp=lpmdp, sa=lpmdp.sa, np=np)


@pytest.fixture(autouse=True)
def _from_the_root(monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
