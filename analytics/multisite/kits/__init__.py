"""A kit: a frozen model with all that another site needs to validate it, in one zip file."""
