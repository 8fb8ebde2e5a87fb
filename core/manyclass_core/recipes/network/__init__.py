"""The server half of training a network that workers bring. Nothing here imports PyTorch."""
