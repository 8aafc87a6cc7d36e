"""The explorer: one offline page for all the diseases analysed with a model, and its figures as files."""
