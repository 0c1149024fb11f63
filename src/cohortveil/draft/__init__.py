"""`init`: a study file drafted from an extract."""
