"""Training and evaluating the several players of a game."""
