"""The loader: sampling, threads, buffers and devices."""
