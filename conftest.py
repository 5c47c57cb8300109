"""Settings shared by the tests and the doctests."""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import minigrad as mg

os.environ.setdefault("MPLBACKEND", "Agg")

_quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", derandomize=True, max_examples=25, **_quiet)
settings.register_profile("thorough", max_examples=500, **_quiet)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(autouse=True, scope="session")
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, mg=mg)
