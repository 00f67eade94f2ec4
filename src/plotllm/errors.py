"""Errors that a user can cause."""


class PlotLLMError(Exception):
    """Base of every error that a user can cause. Its message says what is wrong and how to fix it."""


class ShapeError(PlotLLMError, ValueError):
    """A 3D file, mesh or array cannot be used."""


class ModelError(PlotLLMError):
    """A model cannot be found, read or fitted into memory."""


class PromptError(PlotLLMError, ValueError):
    """A question cannot be put to this model."""


class SettingError(PlotLLMError, ValueError):
    """An option or a recipe has a wrong value."""


class OutputError(PlotLLMError):
    """A result cannot be written where it was asked for."""


class DataError(PlotLLMError):
    """A dataset is incomplete, malformed, or does not belong with the model or features given."""


class TrainingError(PlotLLMError):
    """A training run cannot start, resume or go on."""
