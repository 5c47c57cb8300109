"""The derivatives of SciPy's solvers that call a user's function: for ODEs and for roots."""
