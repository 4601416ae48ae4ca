"""The bag-of-words classifier that a trained network is compared with."""

from collections.abc import Sequence

import numpy as np

from xaibench.modalities.text.words import words

PENALTIES = (1, 1 / 4, 1 / 16)
MOST_TEXTS = 100_000


def bag_of_words(texts: Sequence[str], targets: Sequence[int], unseen: Sequence[str]) -> list[int]:
    """Logistic regression on TF-IDF, with the penalty that does best on a tenth of the training texts."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    vectoriser = TfidfVectorizer(analyzer=words, sublinear_tf=True)
    x, y = vectoriser.fit_transform(texts[:MOST_TEXTS]), np.array(targets[:MOST_TEXTS])
    held = max(1, len(y) // 10)

    def fit(penalty: float, start: int) -> LogisticRegression:
        return LogisticRegression(alpha=penalty, max_iter=1000).fit(x[start:], y[start:])

    comparable = len(set(y[held:])) > 1
    best = max(PENALTIES, key=lambda penalty: comparable and fit(penalty, held).score(x[:held], y[:held]))
    return fit(best, 0).predict(vectoriser.transform(unseen)).tolist()
