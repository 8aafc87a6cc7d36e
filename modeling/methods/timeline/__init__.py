"""`timeline`: a whole history in one vector, trained on hidden diagnoses and on the time to new ones."""
