"""A run's folder: its checkpoints, its logs, and starting from another run's."""
