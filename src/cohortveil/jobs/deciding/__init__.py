"""From findings to decisions: the gate, the choice among candidates, and remedies."""
