"""The host's compiled kernel: one pass from the stored bytes to the batch, without the GIL.

Only `arguments` and `loading` may be imported from outside, since the rest imports numba.
"""
