"""Care at singular points: keeping a NaN out of a gradient where the function is smooth."""
