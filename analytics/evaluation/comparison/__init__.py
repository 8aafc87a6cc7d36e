"""Compare representations on one study: the same people, labels, covariates and bootstrap samples for all."""
