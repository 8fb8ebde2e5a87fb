"""Made-up words, names and questions."""

import numpy as np

_SYLLABLES = [
    first + second
    for first in "bcdfghklmnprstvw"
    for second in ("a", "e", "i", "o", "u", "an", "er")
]
_ENDINGS = ["", "", "", "s", "ed", "ing"]


class Language:
    def __init__(self, random: np.random.Generator, words: int = 5000) -> None:
        self._random = random
        spelt = {"".join(random.choice(_SYLLABLES, random.integers(2, 5))) for _ in range(words)}
        self._words = random.permutation(np.array(sorted(spelt), object))

    def names(self, count: int, words: int) -> np.ndarray:
        return np.array(
            [" ".join(own) for own in self._random.choice(self._words, (count, words))], object
        )

    def questions(self, count: int, topics: int) -> tuple[np.ndarray, np.ndarray]:
        """Mostly common words, and a few of the topic's own. Words and topics follow Zipf's law."""
        random, words = self._random, self._words
        y = self._ranks(topics, count)
        own = random.choice(len(words), (topics, 40))
        common, telling = (
            self._ranks(len(words), (count, 9)),
            own[y[:, None], self._ranks(40, (count, 9))],
        )
        chosen = words[np.where(random.random((count, 9)) < 0.2, telling, common)]
        chosen += random.choice(np.array(_ENDINGS, object), chosen.shape)
        return np.array([" ".join(row) for row in chosen], object), y

    def _ranks(self, count: int, shape) -> np.ndarray:
        shares = 1 / np.arange(2, count + 2)
        return self._random.choice(count, shape, p=shares / shares.sum())


def misspelt(random: np.random.Generator, text: str, slips: int) -> str:
    """Each slip drops a letter, or puts another in its place."""
    letters = list(text)
    for at in random.integers(len(letters), size=slips):
        letters[at] = random.choice(["", *"aeinrst"])
    return "".join(letters)
