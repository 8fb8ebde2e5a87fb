"""A run's life: its submission, its turn, its rounds, its checkpoints and its record."""
