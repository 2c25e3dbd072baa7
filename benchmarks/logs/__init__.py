"""Learning from recorded episodes: alone, beside an environment, and from a large table."""
