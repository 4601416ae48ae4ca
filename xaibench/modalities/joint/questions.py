"""Visual question answering on generated shapes: a data set, and a model of image and question."""

import random
from pathlib import Path

import torch
from torch import Tensor, nn

from xaibench.core.data import Classifier, Sample, Text, TrainingSet
from xaibench.core.parameters import Count
from xaibench.core.registry import dataset, model
from xaibench.errors import InputError
from xaibench.modalities import training
from xaibench.modalities.image import shapes
from xaibench.modalities.text.training import PAD, SPECIAL, UNKNOWN, word_tokenizer
from xaibench.modalities.text.words import words
from xaibench.modalities.weights import trained_once

COLOURS = {"red": (1, -1, -1), "green": (-1, 1, -1), "blue": (-1, -1, 1), "yellow": (1, 1, -1)}
SHAPES = ["square", "ring", "cross"]
QUESTIONS = ["what colour is the {} ?", "the {} has which colour ?", "please name this {}'s colour ."]
WIDTH = 32


@dataset("shape_questions")
def shape_questions(*, size: Count = 3000) -> list[Sample]:
    """Generated images of two shapes, each with a question about a shape's colour."""
    samples = []
    for number in range(size):
        image, shown = shapes.background(), random.sample(SHAPES, 2)
        colours = dict(zip(shown, random.sample(list(COLOURS), 2), strict=True))
        places = zip(shown, shapes.corners(2), strict=True)
        masks = {
            name: shapes.paint(image, shapes.GLYPHS[name], corner, COLOURS[colours[name]])
            for name, corner in places
        }
        asked = random.choice([*shown, *SHAPES])
        text = random.choice(QUESTIONS).format(asked).replace("'s", " 's")
        question = Text(text, rationale=[word == asked and asked in masks for word in text.split()])
        truth = {"image": masks[asked]} if asked in masks else None
        samples.append(
            Sample(
                str(number), {"image": image, "question": question}, colours.get(asked, "none"), truth=truth
            )
        )
    return samples


class Answerer(nn.Module):
    """The question scales the image's channels, and the best position answers."""

    def __init__(self, vocabulary: int, classes: int) -> None:
        super().__init__()
        self.look = nn.Sequential(
            nn.Conv2d(3, WIDTH // 2, 4, 2, 1), nn.ReLU(), nn.Conv2d(WIDTH // 2, WIDTH, 4, 2, 1), nn.ReLU(),
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.ReLU(),
        )  # fmt: skip
        self.embedding, self.ask = nn.Embedding(vocabulary, WIDTH, PAD), nn.Linear(WIDTH, WIDTH)
        self.answer = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 1),
            nn.ReLU(),
            nn.AdaptiveMaxPool2d(1),
            nn.Flatten(),
            nn.Linear(WIDTH, classes),
        )

    def forward(self, image: Tensor, question: Tensor) -> Tensor:
        if self.training:  # teaches it that [UNK] is a removed word
            question = question.masked_fill(
                (torch.rand(question.shape) < 0.03) & (question >= len(SPECIAL)), UNKNOWN
            )
        wanted = self.ask(self.embedding(question).sum(1) / 4)
        return self.answer(self.look(image) * wanted[:, :, None, None])


@model("answerer")
def answerer(training_set: TrainingSet, *, epochs: Count = 8) -> Classifier:
    """A small network that answers a question about an image tensor, trained on first use."""
    parts = [sample.data for sample in training_set.samples]
    if not all(
        isinstance(part, dict)
        and isinstance(part.get("image"), Tensor)
        and isinstance(part.get("question"), Text)
        for part in parts
    ):
        raise InputError("answerer needs samples with an `image` tensor and a `question` text")
    vocabulary = [*SPECIAL, *sorted({word for part in parts for word in words(part["question"].whole)})]
    tokenizer, network = word_tokenizer(vocabulary), Answerer(len(vocabulary), len(training_set.classes))

    def train() -> tuple[dict[str, Tensor], dict[str, str]]:
        training_set.say(f"Training answerer on {len(parts):,} questions, once.")
        ids = [torch.tensor(tokenizer.encode(part["question"].whole).ids) for part in parts]
        inputs = torch.stack([part["image"] for part in parts]), nn.utils.rnn.pad_sequence(ids, True, PAD)
        fresh = Answerer(len(vocabulary), len(training_set.classes))
        return training.fit(fresh, inputs, torch.tensor(training_set.targets), epochs, 0.006, 32), {}

    network.load_state_dict(
        trained_once("answerer", epochs, [Path(__file__), Path(training.__file__)], training_set, train)[0]
    )
    return Classifier(network.eval(), classes=list(map(str, training_set.classes)), tokenizer=tokenizer)
