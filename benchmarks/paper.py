"""The paper's tables beside those that its protocol gives on diabetes130, in docs/paper.md."""

from benchmarks.harness import ROOT, markdown_table

PAGE = ROOT / "docs" / "paper.md"
MARK = "<!-- measured -->\n"

# As published: classes by size under the baseline, enhanced and suppressed strategies.
CLASSES = {"k=1": (23, 10, 10), "k=2-4": (24, 15, 15), "k=5-9": (12, 8, 8), "k>=10": (28, 30, 30)}
# Title, method, and the published AUROC against the plain and the private model.
ATTACKS = [
    ("Confidence", "confidence", "0.503", "0.501"),
    ("Entropy", "entropy", "0.502", "0.501"),
    ("Loss", "loss", "0.503", "0.498"),
    ("Shadow models", "shadow", "0.515", ""),
    ("LiRA", "lira", "", ""),
    ("RMIA", "rmia", "", ""),
]
COPIES = [
    ("Correlation", "correlation", "0.9999", "−0.008"),
    ("MAE", "mae", "0.0008", "0.002"),
    ("AUROC of the model", "victim_auroc", "0.975", "0.729"),
    ("AUROC of the copy", "auroc", "0.985", "0.486"),
]
UTILITY = [
    ("AUROC", "auroc", "0.729"),
    ("Accuracy", "accuracy", "0.950"),
    ("Brier", "brier", "0.050"),
    ("Log loss", "log_loss", "0.293"),
]
BOTH_MODELS = ["Plain, paper", "Plain, ours", "Private, paper", "Private, ours"]


def rewrite_page(results):
    def find(strategy="suppressed", group="all", **wanted):
        (row,) = results.select(strategy=strategy, group=group, **wanted)
        return row

    def shown(**wanted):
        row = find(**wanted)
        return f"{row.value:.3f}" + ("" if row.low is None else f" ({row.low:.3f}-{row.high:.3f})")

    def both(title, plain, private, **wanted):
        return [
            title,
            plain,
            shown(model="plain", **wanted),
            private,
            shown(model="private", **wanted),
        ]

    strategies = ("baseline", "enhanced", "suppressed")
    classes = [
        [group]
        + [
            figure
            for strategy, theirs in zip(strategies, published, strict=True)
            for figure in (theirs, find(strategy, group, method=None, metric="classes").value)
        ]
        for group, published in CLASSES.items()
    ]
    sides = [f"{name.capitalize()}, {whose}" for name in strategies for whose in ("paper", "ours")]
    attacks = [
        both(title, *theirs, analysis="membership", method=method, metric="auroc", unit="record")
        for title, method, *theirs in ATTACKS
    ]
    copies = [
        both(title, *theirs, analysis="extraction", metric=it) for title, it, *theirs in COPIES
    ]
    utility = [
        [title, theirs]
        + [
            shown(analysis="utility", metric=metric, model=model, method=method)
            for model, method in (("private", None), ("plain", None), ("private", "no_skill"))
        ]
        for title, metric, theirs in UTILITY
    ]
    utility += [
        [
            "Mean risk",
            "",
            *(shown(metric="mean_risk", model=it) for it in ("private", "plain")),
            "",
        ],
        ["Epsilon of DP-SGD", "2.488", shown(metric="sgd_epsilon", model="private"), "", ""],
        ["Epsilon in all", "", shown(metric="epsilon", model="private"), "", ""],
    ]
    tables = {
        "Table 3: classes by size": markdown_table(["Size", *sides], classes),
        "Tables 4, 5 and 7: membership AUROC per record": markdown_table(
            ["Attack", *BOTH_MODELS], attacks
        ),
        "Tables 6 and 8: extraction": markdown_table(["", *BOTH_MODELS], copies),
        "Table 9: privacy and utility": markdown_table(
            ["", "Private, paper", "Private, ours", "Plain, ours", "No skill, ours"], utility
        ),
    }
    text = "".join(f"\n## {title}\n\n{table}\n" for title, table in tables.items())
    PAGE.write_text(PAGE.read_text().split(MARK)[0] + MARK + text)
