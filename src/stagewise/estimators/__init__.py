"""The estimators: the protocol of scikit-learn, translated into a call of `training`."""
