"""Arrays, compiled kernels and quantisation."""
