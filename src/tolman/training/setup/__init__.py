"""From what a user asked for (`options`), to a checked `spec`, to a trainer (`build`)."""
