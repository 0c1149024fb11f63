"""Measuring and attacking models, for every job that has one."""
