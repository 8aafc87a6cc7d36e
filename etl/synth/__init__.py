"""A seeded synthetic OMOP CDM 5.4 of any size, with planted disease subtypes."""

from phevec.etl.synth.folder import MAX_PERSONS, write_cdm

__all__ = ["MAX_PERSONS", "write_cdm"]
