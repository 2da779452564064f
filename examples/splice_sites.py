"""Find splice sites in DNA, and learn which lengths of motif matter.

    python examples/splice_sites.py [splice.csv]

The file has a header and the columns label, sequence. Without one, motifs are planted in random
DNA.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

if len(sys.argv) > 1:
    labels, texts = np.loadtxt(sys.argv[1], str, delimiter=",", skiprows=1).T
else:
    rng = np.random.default_rng(0)
    labels, letters = rng.choice(["EI", "IE", "N"], 250), rng.choice(list("ACGT"), (250, 30))
    for label, start, motif in ("EI", 13, "AGGTAAG"), ("IE", 9, "TTCCAGG"):
        is_kept = (labels == label)[:, None] & (rng.random((250, 7)) < 0.85)
        site = letters[:, start : start + 7]
        site[:] = np.where(is_kept, list(motif), site)
    texts = list(map("".join, letters))

X, is_test = jk.strings.encode(texts), np.arange(len(labels)) % 5 == 0
start = jk.strings.weighted_degree(10)
classifier = jk.classify(jk.normalize(start), X[~is_test], labels[~is_test])
print(f"test accuracy: {np.mean(classifier.predict(X[is_test]) == labels[is_test]):.3f}")

learned = np.asarray(classifier.model.kernel.kernel.weights)
scores = np.asarray(classifier.scores(X[is_test]))
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
left.bar(np.arange(1, 11) - 0.2, start.weights, 0.4, label="at the start")
left.bar(np.arange(1, 11) + 0.2, learned / learned.sum(), 0.4, label="learned")
left.set(xlabel="length of motif", ylabel="share of the weight", xticks=range(1, 11))
left.legend()
for label in classifier.classes:
    right.scatter(*scores[labels[is_test] == label, :2].T, s=12, label=label)
right.set(xlabel=f"score for {classifier.classes[0]}", ylabel=f"score for {classifier.classes[1]}")
right.legend(title="test sequences")
figure.savefig("splice_sites.png", dpi=120)
