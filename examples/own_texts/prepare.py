"""Writes export.csv, and a small BERT that is trained on it to model/."""

import random

import pandas as pd
import torch
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

CUES = {"unhappy": ["late", "broken", "rude"], "happy": ["quick", "perfect", "friendly"]}
FILLERS = ["the", "parcel", "driver", "was", "and", "our", "order", "very", "today"]

random.seed(0)
torch.manual_seed(0)
moods = random.choices(list(CUES), k=200)
reviews = [" ".join(random.sample([*random.choices(FILLERS, k=7), random.choice(CUES[m])], 8)) for m in moods]
pd.DataFrame({"Ticket": range(200), "Review": reviews, "Mood": moods}).to_csv(
    "export.csv", sep=";", index=False
)

words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS, *CUES["unhappy"], *CUES["happy"]]
tokenizer = BertTokenizer(vocab={word: at for at, word in enumerate(words)})
sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
model = BertForSequenceClassification(
    BertConfig(vocab_size=len(words), id2label=dict(enumerate(CUES)), **sizes)
)
batch, labels = tokenizer(reviews, return_tensors="pt"), torch.tensor([list(CUES).index(m) for m in moods])
optimiser = torch.optim.Adam(model.parameters(), 0.005)
for _ in range(40):
    optimiser.zero_grad()
    model(**batch, labels=labels).loss.backward()
    optimiser.step()
model.save_pretrained("model")
tokenizer.save_pretrained("model")
