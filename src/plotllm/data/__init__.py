"""Datasets, stored features, and part questions built from labelled shapes."""
