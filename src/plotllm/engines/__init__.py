"""Running a language model behind an object's prefix."""
