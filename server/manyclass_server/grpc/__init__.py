"""The gRPC side: the token check, and the calls of people and of workers."""
