"""Learning from recorded episodes alone: cloning, implicit Q-learning and fitted Q evaluation."""
