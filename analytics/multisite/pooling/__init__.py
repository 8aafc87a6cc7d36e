"""Meta-analysis of several sites' results, and its report."""
