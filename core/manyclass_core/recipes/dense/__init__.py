"""The default recipe for dense rows."""
