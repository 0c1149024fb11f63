"""What a Python object stores, and what its parts make of the members' records."""
