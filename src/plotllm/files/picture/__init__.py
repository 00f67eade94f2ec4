"""Pictures of a shape and its parts, with no display or OpenGL."""
