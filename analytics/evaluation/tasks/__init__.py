"""The tasks: who is studied, what is known of them, and what is to be predicted."""
