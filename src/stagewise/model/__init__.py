"""A fitted model. It predicts, saves and loads without the training code."""
