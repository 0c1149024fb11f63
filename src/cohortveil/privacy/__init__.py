"""Differential privacy: mechanisms, their accounting, and the noise behind them."""
