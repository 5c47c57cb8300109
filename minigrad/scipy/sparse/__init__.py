"""`scipy.sparse`, with gradients for the stored values. Nothing is made dense.

>>> from minigrad.scipy import sparse
>>> def total(values):
...     return (sparse.csr_array((values, ([0, 1], [1, 0]))) @ np.array([2.0, 3.0])).sum()
>>> mg.grad(total)(np.ones(2))
array([3., 2.])
"""

# ruff: noqa: F401
from scipy import sparse as _sparse

from minigrad.scipy.refusals import names_of
from minigrad.scipy.sparse import linalg
from minigrad.scipy.sparse.building import (
    block_array,
    block_diag,
    bmat,
    diags,
    diags_array,
    hstack,
    kron,
    stand_in,
    tril,
    triu,
    vstack,
)
from minigrad.scipy.sparse.tensor import SparseTensor, issparse

__all__ = _sparse.__all__
__getattr__, __dir__ = names_of(_sparse)

csr_array, csr_matrix = stand_in(_sparse.csr_array), stand_in(_sparse.csr_matrix)
csc_array, csc_matrix = stand_in(_sparse.csc_array), stand_in(_sparse.csc_matrix)
coo_array, coo_matrix = stand_in(_sparse.coo_array), stand_in(_sparse.coo_matrix)
sparray, spmatrix = stand_in(_sparse.sparray), stand_in(_sparse.spmatrix)
isspmatrix, isspmatrix_coo = spmatrix.__instancecheck__, coo_matrix.__instancecheck__
isspmatrix_csr, isspmatrix_csc = csr_matrix.__instancecheck__, csc_matrix.__instancecheck__
