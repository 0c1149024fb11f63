"""Every sentence about a finding. Computations give only reasons and facts."""
