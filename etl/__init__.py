"""From an OMOP CDM to coded events, phecodes, the code matrix and sequences."""
