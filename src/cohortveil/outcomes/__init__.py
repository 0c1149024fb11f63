"""What a model predicts. A new kind of outcome is one module here, and a line in `registry`."""
