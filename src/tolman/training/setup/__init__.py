"""From what a user asked for to a checked description of a run."""
