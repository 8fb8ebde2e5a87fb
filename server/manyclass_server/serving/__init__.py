"""Answers top-k over REST from one model file."""
