"""Writing parts in the user's own coordinates."""
