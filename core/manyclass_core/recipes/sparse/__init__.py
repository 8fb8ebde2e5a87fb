"""The default recipe for text and sparse rows: a trainable encoder against class means."""
