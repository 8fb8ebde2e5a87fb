"""The trained classifier and its file."""
