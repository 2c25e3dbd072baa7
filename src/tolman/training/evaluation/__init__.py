"""Playing whole episodes, and what is made of them: statistics, videos and paths."""
