"""The methods: their mathematics, kernels and plans."""
