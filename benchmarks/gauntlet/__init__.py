"""Ordinary shapes of data, drawn at random, on which the defaults must not lose to a baseline."""
