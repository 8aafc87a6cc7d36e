"""Self-contained HTML pages: nothing is loaded from the network, and users' text stays text."""
