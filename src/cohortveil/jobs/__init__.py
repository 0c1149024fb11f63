"""One module for each command, and the gate that their products must pass."""
