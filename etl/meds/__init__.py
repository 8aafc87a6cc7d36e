"""The Medical Event Data Standard: a dataset read as a CDM, and a warehouse written as a dataset."""
