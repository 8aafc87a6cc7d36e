"""What an evaluation shows the user: a page, and a few lines of text."""
