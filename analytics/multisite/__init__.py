"""A frozen model at another site: what is measured there, what may leave, and how sites are pooled."""
