"""Building part questions from labelled shapes, as PartVerse-QA was built (Appendix E)."""
