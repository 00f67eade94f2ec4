"""Models on disk: the released layout and our own."""
