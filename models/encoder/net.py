"""A small text classifier, as the guides' example of a PyTorch model of your own."""

import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self, words: int = 100, width: int = 32, classes: int = 2) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(width, classes)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(self.embedding(tokens)).mean(1))
