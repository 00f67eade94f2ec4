"""Encoder pretraining and the paper's two stages, driven by TOML recipes."""
