-- The dot product of two vectors. Divided by both stored norms, it is the quickest way to a cosine.
-- Vectors of unequal length are an error.
CREATE FUNCTION dot_product(a ARRAY<FLOAT>, b ARRAY<FLOAT>)
RETURNS DOUBLE
RETURN CASE
  WHEN array_size(a) <> array_size(b)
    THEN raise_error('phevec: Two vectors differ in length. Compare only vectors of one model.')
  ELSE aggregate(zip_with(a, b, (x, y) -> double(x) * y), 0D, (total, product) -> total + product)
END
