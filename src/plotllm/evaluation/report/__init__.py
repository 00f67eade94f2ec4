"""The HTML report: one file, with its tables, curve and pictures inside."""
