"""Chart review: a page for each of some people, and a worklist. All of it is patient data."""
