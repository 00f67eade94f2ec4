"""The public interface: load a model, open an object, ask about it."""
