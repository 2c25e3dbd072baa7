"""The simulator that is fitted to a log, and what a log can support."""
