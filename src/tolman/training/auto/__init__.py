"""`auto`: choosing an agent and its settings for a task, and saying so if the run then fails."""
