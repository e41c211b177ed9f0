"""From any container to typed columns, to numeric features, to bins."""
