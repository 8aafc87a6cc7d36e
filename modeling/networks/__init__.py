"""PyTorch parts that methods share. They need only torch and numpy, so they run on a bare GPU host."""
