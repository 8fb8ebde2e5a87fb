"""What columns and cells mean, whether they came from a file, a data frame or a request."""
