"""What server, worker and client all need: data, the method and the model. No network."""
