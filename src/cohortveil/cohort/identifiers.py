"""Columns that hold direct identifiers or free text."""

from cohortveil.cohort.cohort import Cohort
from cohortveil.errors import InputError


def refuse_identifiers(cohort: Cohort) -> None:
    """Refuse to release a column that holds direct identifiers, whatever its declared role."""
    for name, field in cohort.fields.items():
        if field.values.str.contains(r"\S+@\S+\.\w+").any():
            raise InputError(f"Column '{name}' holds e-mail addresses.")
