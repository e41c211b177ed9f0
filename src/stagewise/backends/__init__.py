"""Back ends own all that is sized by the row count, and launch the kernels."""
