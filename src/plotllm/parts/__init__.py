"""From phrases to masks: the finders, phrase reading, and lifting scores to the user's faces.

Shapes: N model points, C cells, T names, V views, F faces, D feature width.
"""
