"""The registry of models, and applying a model to people."""
