"""Finds a row's likeliest classes without scoring them all."""
