"""The snapshot, the Petastorm stream and the trainer."""
