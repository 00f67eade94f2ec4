"""Scores of slot answers, masks and captions."""
