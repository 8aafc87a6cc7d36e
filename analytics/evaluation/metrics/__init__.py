"""Figures of merit, each with its value in every bootstrap sample of the test people."""
