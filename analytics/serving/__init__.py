"""A model with its probes and subtypes, which scores a patient outside the warehouse."""
