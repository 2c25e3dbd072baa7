"""PettingZoo games, behind the interface of one Gymnasium environment."""
