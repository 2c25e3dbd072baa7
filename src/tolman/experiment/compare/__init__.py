"""Statistics, tables and plots over groups of runs."""
