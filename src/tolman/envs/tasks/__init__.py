"""The environments that ship with Tolman, registered under `tolman/`."""
