-- The cosine of the angle between two vectors, or null if either is null. A zero vector is an error.
CREATE FUNCTION cosine_similarity(a ARRAY<FLOAT>, b ARRAY<FLOAT>)
RETURNS DOUBLE
RETURN CASE WHEN a IS NOT NULL AND b IS NOT NULL THEN coalesce(
  nanvl(try_divide(dot_product(a, b), sqrt(dot_product(a, a) * dot_product(b, b))), NULL),
  raise_error('phevec: A vector is zero, or holds a null, NaN or infinity, so it has no cosine.')
) END
