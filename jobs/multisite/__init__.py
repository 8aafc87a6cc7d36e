"""The commands that take a model to other sites, and the files that they exchange."""
