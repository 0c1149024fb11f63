"""AIM from dpmm, in its own environment: python aim.py TRAINING.csv SYNTHETIC.csv"""

import sys

import pandas as pd
from dpmm.models.aim import AIMGM

if __name__ == "__main__":
    table = pd.read_csv(sys.argv[1], dtype="category")
    values = {name: table[name].cat.categories for name in table}
    model = AIMGM(epsilon=1.0, delta=1e-5, domain={name: len(it) for name, it in values.items()})
    model.fit(pd.DataFrame({name: table[name].cat.codes.astype(int) for name in table}))
    codes = model.generate(n_records=len(table))
    rows = pd.DataFrame({name: values[name][codes[name]] for name in table})
    rows.to_csv(sys.argv[2], index=False)
