"""Indexing and searching many assets.

Shapes: A assets, C cells of one asset, R regions (groups of like cells), S sightings (names looked for).
"""
