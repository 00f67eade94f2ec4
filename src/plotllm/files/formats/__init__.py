"""One reader per format. Each raises `ShapeError` with the cause; the caller adds the file's name."""
