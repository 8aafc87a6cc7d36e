"""Write to the results schema of a database, and erase people from it."""
