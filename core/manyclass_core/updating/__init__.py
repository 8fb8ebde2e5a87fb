"""Changes to a trained model's classes."""
