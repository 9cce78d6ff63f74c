import numpy as np
import scipy.sparse

from scalable_pot._numerics.hashing import row_hashes


def test_rows_hash_alike_exactly_if_their_values_are_equal_however_they_are_stored():
    rows = np.random.default_rng(0).choice([0.0, -0.0, 1.5, -2.0], (500, 5))
    hashes = row_hashes(rows)
    np.testing.assert_array_equal(hashes[:, None] == hashes, (rows[:, None] == rows).all(axis=2))
    with_zeros = scipy.sparse.csr_array(np.ones_like(rows))
    with_zeros.data = rows.ravel()
    for other in rows.astype(np.float32), np.asfortranarray(rows), with_zeros:
        np.testing.assert_array_equal(row_hashes(other), hashes)
    np.testing.assert_array_equal(row_hashes(scipy.sparse.csr_array(rows)), hashes)
