"""How well an attack's scores tell members from non-members."""
