"""The default method: a VAE of codes, a transformer of years, and a Siamese projection."""
