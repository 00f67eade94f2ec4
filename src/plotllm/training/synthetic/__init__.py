"""Synthetic dialogues to train on. A language model wrote every wording in the tables here."""
