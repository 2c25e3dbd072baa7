"""Writing decisions down, joining their rewards, and reading any log as arrays."""
