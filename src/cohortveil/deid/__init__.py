"""De-identification: privacy criteria, search, releases and their risk."""
