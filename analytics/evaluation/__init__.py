"""Tasks, probes, metrics and reports, and the risks that kept probes give."""
