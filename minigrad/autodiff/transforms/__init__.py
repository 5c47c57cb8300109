"""The transforms: `grad` and the other derivatives, `vmap` and `scan`."""
