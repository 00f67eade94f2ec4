"""Clouds, sampling, the patch graph and the partition. No torch.

Shapes: N points, P patches, G points per patch, K regions, D feature width.
"""
