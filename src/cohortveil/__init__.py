"""De-identify health records, train private models, attack both and report what leaks."""
