"""The boosting loop, the grower, and the choices around them."""
