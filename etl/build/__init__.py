"""From the tables of a CDM to people, coded events and all that is derived from them."""
