"""The one logistic probe that serves every task and method, fitted for many targets at once."""
