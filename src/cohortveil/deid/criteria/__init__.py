"""k-anonymity, l-diversity and t-closeness, and which records must go to meet them."""
