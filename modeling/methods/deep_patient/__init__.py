"""`deep-patient`: stacked denoising autoencoders over scaled counts."""
