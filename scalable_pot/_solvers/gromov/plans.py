"""A sparse plan as its entries, which a checkpoint can store, and as a matrix, for algebra."""

from scipy.sparse import coo_array, csr_array

from scalable_pot._solvers.problem import Entries


def entries_of(plan: csr_array) -> Entries:
    listed = coo_array(plan)
    return Entries(listed.row, listed.col, listed.data)


def matrix_of(plan: Entries, shape: tuple[int, int]) -> csr_array:
    return csr_array((plan.flow, (plan.row, plan.column)), shape=shape)
