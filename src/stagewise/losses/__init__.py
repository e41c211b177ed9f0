"""What is minimised: each loss as a formula, a starting score and a link."""
