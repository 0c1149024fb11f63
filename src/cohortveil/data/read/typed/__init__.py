"""Formats whose cells have types: workbooks, statistical packages and JSON Lines."""
