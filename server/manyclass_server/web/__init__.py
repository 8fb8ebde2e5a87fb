"""The HTTP side: health, the REST API, metrics, the dashboard and its report."""
