"""The loader: sampling, prefetching and devices."""
