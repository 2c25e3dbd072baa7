"""Tasks that nobody tuned for, each scored from a trivial return (0) to a reference (1)."""
