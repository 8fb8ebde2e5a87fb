"""The methods of training, each a chain of transitions over a state of its own."""
