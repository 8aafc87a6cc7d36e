"""Reading an OMOP CDM, wherever it is kept. Nothing here writes."""
