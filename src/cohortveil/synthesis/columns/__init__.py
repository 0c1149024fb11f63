"""Each column on its own: its values and their shares, from noisy histograms."""
