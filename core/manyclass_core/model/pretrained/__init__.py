"""Pretrained text and image encoders. Only `networks` imports PyTorch."""
