"""The HTTP side: health and the REST API."""
