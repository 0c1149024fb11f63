"""A synthetic hospital's diagnosis records. No real person is behind any of them."""

from typing import Any

import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.errors import InputError

SYNTHETIC_STUDY: dict[str, Any] = {
    "data": {"patient": "patient_id"},
    "columns": {
        "name": {"role": "identifier"},
        "phone": {"role": "identifier"},
        "sex": {"role": "quasi", "type": "category"},
        "age": {"role": "quasi", "type": "age"},
        "diagnosis": {"role": "quasi", "type": "icd10"},
        "visit_date": {"role": "feature", "type": "date"},
        "department": {"role": "feature", "type": "category"},
        "main_diagnosis": {"role": "feature", "type": "category"},
        "visit_type": {"role": "feature", "type": "category"},
        "smoking": {"role": "sensitive", "type": "category"},
    },
    "outcome": {"column": "readmitted", "positive": ["1"]},
    "risk": {
        "subgroups": ["diagnosis"],
        "quasi_sets": [
            ["sex", "diagnosis"],
            ["sex", "diagnosis", "age"],
            ["sex", "diagnosis", "age", "main_diagnosis"],
            ["sex", "diagnosis", "age", "department"],
            ["sex", "diagnosis", "age", "visit_date"],
            ["sex", "diagnosis", "age", "main_diagnosis", "department", "visit_date"],
        ],
    },
}
"""The tables of a study of `synthetic_records`."""

_PREVALENCE = 0.05
_FIRST_DAY, _DAYS = np.datetime64("2016-01-01"), 2557
_COMMONEST_CODES = """
I10 E11.9 E78.5 K21.0 J06.9 M54.5 K29.7 J20.9 I20.9 H25.9 M17.9 N39.0 J18.9 I63.9 F32.9 J45.9 N18.5
I48.9 C16.9 M81.9 I50.9 C34.9 R51 L30.9 J44.9 E03.9 C73 R10.4 G47.0 A09.9 S93.4 C22.0 K74.6 A41.9
"""
# By a code's first letter: its department, its risk in log odds, and its patients' usual age.
_SPECIALTIES = {
    "A": ("Infectious Diseases", 0.7, 50),
    "B": ("Infectious Diseases", 0.2, 45),
    "C": ("Oncology", 1.4, 64),
    "D": ("Hematology", 0.5, 55),
    "E": ("Endocrinology", 0.1, 58),
    "F": ("Psychiatry", 0.3, 42),
    "G": ("Neurology", 0.2, 58),
    "H": ("Ophthalmology and ENT", -1.0, 55),
    "I": ("Cardiology", 0.6, 68),
    "J": ("Pulmonology", 0.4, 42),
    "K": ("Gastroenterology", 0.1, 52),
    "L": ("Dermatology", -1.0, 38),
    "M": ("Orthopedics", -0.7, 58),
    "N": ("Nephrology", 0.6, 60),
    "R": ("Family Medicine", -0.3, 46),
    "S": ("Trauma Surgery", -0.2, 38),
}
_RARE_DEPARTMENTS = {
    "Rehabilitation": 1e-2,
    "Pain Clinic": 2e-3,
    "Nuclear Medicine": 3e-4,
    "Clinical Genetics": 6e-5,
    "Hyperbaric Medicine": 5e-5,
    "Travel Clinic": 3e-5,
}
_VISIT_TYPES = {"outpatient": (0.72, 0.0), "inpatient": (0.18, 1.1), "emergency": (0.1, 1.5)}
_SMOKING = {"never": (0.6, 0.0), "former": (0.22, 0.3), "current": (0.18, 0.7)}
_SURNAMES = "Kim Lee Park Choi Jung Kang Cho Yoon Jang Lim Han Oh Seo Shin Kwon Hwang"
_SYLLABLES = "Min Seo Ji Hyun Soo Young Jun Eun Ha Do Yeon Woo Sung Jae Hye Jin"


def synthetic_records(records: int = 100_000, seed: int = 0) -> pl.DataFrame:
    """Visits from 2016 to 2022, by patients of whom many return. About 5% are readmitted."""
    if records < 1:
        raise InputError("The synthetic cohort needs at least one record.")
    random = np.random.default_rng(seed)
    patient = _visitors(records, random)
    patients = int(patient[-1]) + 1

    codes = _codes()
    departments, code_risks, usual_ages = zip(
        *(_SPECIALTIES[code[0]] for code in codes), strict=True
    )
    popularity = (np.arange(len(codes)) + 4.0) ** -1.25
    chronic = _draw(popularity, patients, random)
    code = np.where(
        random.random(records) < 0.55, chronic[patient], _draw(popularity, records, random)
    )

    first_day = random.integers(0, _DAYS, patients)[patient]
    day = (first_day + random.exponential(200, records).astype(int)) % _DAYS
    age_in_2019 = np.abs(random.normal(np.array(usual_ages)[chronic], 16)).clip(3.5, 99)
    age = (age_in_2019[patient] + (day - _DAYS / 2) / 365.25).astype(np.int16)
    male = (random.random(patients) < 0.47)[patient]
    smoking = _draw([share for share, _ in _SMOKING.values()], patients, random)
    smoking = (smoking * (age_in_2019 > 22))[patient]
    visit_type = _draw([share for share, _ in _VISIT_TYPES.values()], records, random)
    main = random.random(records) < 0.62
    referral = _draw([1, *_RARE_DEPARTMENTS.values()], records, random)
    department = np.where(referral > 0, len(codes) + referral - 1, code)

    log_odds = np.array(code_risks)[code] * (0.6 + 0.6 * main) + 0.022 * age + 0.15 * male
    log_odds += np.array([risk for _, risk in _VISIT_TYPES.values()])[visit_type]
    log_odds += np.array([risk for _, risk in _SMOKING.values()])[smoking]
    log_odds += random.normal(0, 0.5, patients)[patient] + random.logistic(size=records)

    table = _identifiers(patients, random)[patient].with_columns(
        sex=pl.Series(["F", "M"]).gather(male.astype(np.int8)),
        age=pl.Series(age),
        visit_date=pl.Series(_FIRST_DAY + day),
        department=pl.Series([*departments, *_RARE_DEPARTMENTS]).gather(department),
        diagnosis=pl.Series(codes).gather(code),
        main_diagnosis=pl.Series(["N", "Y"]).gather(main.astype(np.int8)),
        visit_type=pl.Series(list(_VISIT_TYPES)).gather(visit_type),
        smoking=pl.Series(list(_SMOKING)).gather(smoking),
        readmitted=pl.Series(log_odds > np.quantile(log_odds, 1 - _PREVALENCE), dtype=pl.Int8),
    )
    return table[np.argsort(day.astype(np.int16), kind="stable")]


def _visitors(records: int, random: np.random.Generator) -> IntArray:
    """The patient of each record. Most come once or twice, and a few dozens of times."""
    visits = np.ceil(random.lognormal(0.3, 0.9, records)).astype(int).clip(max=80)
    patients = np.searchsorted(visits.cumsum(), records) + 1
    return np.repeat(np.arange(patients), visits[:patients])[:records]


def _draw(weights: FloatArray | list[float], size: int, random: np.random.Generator) -> IntArray:
    return random.choice(len(weights), size, p=np.divide(weights, np.sum(weights)))


def _codes() -> list[str]:
    """WHO's codes in order of popularity, which is the same for every seed."""
    import simple_icd_10 as who

    commonest = _COMMONEST_CODES.split()
    others = [
        code
        for code in who.get_all_codes()
        if code[0] in _SPECIALTIES and who.is_leaf(code) and code not in commonest
    ]
    # Leave out the diseases of one sex, since codes are drawn for both.
    ranges = (("C50", "C64"), ("D05", "D08"), ("D24", "D30"), ("N40", "O00"))
    others = [code for code in others if not any(low <= code < high for low, high in ranges)]
    return [*commonest, *np.random.default_rng(0).permutation(others).tolist()]


def _identifiers(patients: int, random: np.random.Generator) -> pl.DataFrame:
    def picked(words: str) -> pl.Series:
        choices = pl.Series(words.split())
        return choices.gather(random.integers(0, len(choices), patients))

    def digits(numbers: IntArray, width: int) -> pl.Series:
        return pl.Series(numbers).cast(pl.String).str.zfill(width)

    given = picked(_SYLLABLES) + "-" + picked(_SYLLABLES.lower())
    return pl.DataFrame(
        {
            "patient_id": "SYN" + digits(random.permutation(patients) + 1, 8),
            "name": picked(_SURNAMES) + " " + given,
            "phone": "010-0000-" + digits(random.integers(0, 10_000, patients), 4),
        }
    )
