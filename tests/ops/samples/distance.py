"""Samples for squared distances."""

import minigrad as mg
from tests.ops.sampling import real, sample

sample(mg.squared_distance, real("n d"), real("k d"))
sample(mg.squared_distance, real("... n d"), real("... k d"))
sample(mg.squared_distance, real("d"), real("k d"))
sample(mg.squared_distance, real("n d"), real("d"))
