"""PyTorch parts that several networks share."""
