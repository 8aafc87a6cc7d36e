"""The command line, and one thin module per job: read, call, publish."""
