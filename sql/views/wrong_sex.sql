-- For each phecode that only one sex can have, the other sex. Nobody of unknown sex is ruled out.
SELECT phecode, IF(sex = 'male', 'female', 'male') AS sex FROM phecode WHERE sex <> 'both'
