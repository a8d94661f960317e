"""WOAD's online step in PyTorch, as someone would write it to run it well."""

import torch
from torch import nn


class Online(nn.Module):
    """`compact` adds what the compact preset has: standardising, the shortcut and the blend."""

    def __init__(self, features, trunk, hidden, classes=20, compact=False):
        super().__init__()
        self.trunk, self.cell = nn.Linear(features, trunk), nn.LSTMCell(trunk, hidden)
        self.action, self.start = nn.Linear(hidden, classes + 1), nn.Linear(hidden, 2)
        self.direct = nn.Linear(trunk, 2 * (classes + 1)) if compact else None
        for name, value in {
            "mean": torch.zeros(features),
            "scale": torch.ones(features),
            "background": torch.eye(1, classes + 1),
        }.items():
            self.register_buffer(name, value)

    def initial_state(self):
        zeros = self.mean.new_zeros(1, self.cell.hidden_size)
        return (zeros, zeros), [zeros] * 3, self.background, self.background

    def forward(self, state, features):
        carry, recent, proposal, average = state
        embedded = self.trunk(
            (features - self.mean) * self.scale if self.direct else features
        ).relu_()
        carry = self.cell(embedded, carry)
        recent = [*recent, carry[0]]
        action, start = self.action(carry[0]), self.start(torch.stack(recent).amax(0))
        if not self.direct:
            return (carry, recent[1:], proposal, average), action.softmax(1), start.softmax(1)[:, 1]
        shortcut, tpg_logits = self.direct(embedded).chunk(2, 1)
        proposal = proposal.lerp(tpg_logits.softmax(1), 0.55)
        action = proposal.log().lerp(action + shortcut, 0.6).softmax(1)
        rise = (action - average)[:, 1:].amax(1)
        start = torch.sigmoid(8 * (rise - 0.05) + (start[:, 1] - start[:, 0]) / 2)
        return (carry, recent[1:], proposal, average.lerp(action, 0.35)), action, start
