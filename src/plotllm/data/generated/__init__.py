"""Dialogues written from part names, for training a model without captions."""
