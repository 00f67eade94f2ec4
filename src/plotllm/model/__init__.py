"""The network, its text and its checkpoints.

Shapes: B objects, P patches, G points per patch, K regions, D encoder width, H language-model
width, T tokens, V vocabulary.
"""
