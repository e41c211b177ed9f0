"""Teaching Numba what kernels use. Imported only when a kernel is not in the cache."""
