"""`behrt`, `med-bert` and `ehr-bert`: one network that learns to recover masked codes, in three layouts."""
