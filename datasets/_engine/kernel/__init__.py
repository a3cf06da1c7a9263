"""The host's compiled kernel: one pass from the stored bytes to the batch, without the GIL.

`call` is the way in. numba compiles `read` and what that imports, once for a machine; those
modules are not even imported once the machine code is cached.
"""
