"""Training the views finder, which is the `general` model."""
