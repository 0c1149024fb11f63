"""The kinds of model, each behind the protocol in `registry`."""
