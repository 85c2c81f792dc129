"""The PyTorch taggers.

The first peer is what a competent user writes: shuffled padded batches, `nn.LSTM` on packed sequences or
Eq. 10 stepped in Python, and fused Adam. The tuned peer borrows what it can from our method: batches of
equal lengths, sparse embedding updates, and one stacked product a step.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from cl_lstm_jax.text.lexicon import NO_LABEL, Encoded

Batch = tuple[Tensor, Tensor, Tensor, Tensor]  # words_TB, tags_TB, intents_B, lengths_B


class SteppedCell(nn.Module):
    """One direction of CL-LSTM, module by module. All modules but the newest are frozen."""

    def __init__(self, width: int, hidden: int, modules: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.inputs = nn.ModuleList(nn.Linear(width, 4 * hidden) for _ in range(modules))
        self.own = nn.ModuleList(nn.Linear(hidden, 4 * hidden, bias=False) for _ in range(modules))
        self.collect = nn.ModuleList(nn.Linear(hidden, 4 * hidden) for _ in range(1, modules))
        self.broadcast = nn.ModuleList(nn.Linear(hidden, 4 * hidden) for _ in range(1, modules))
        for layers in (self.inputs, self.own, self.collect, self.broadcast):
            layers[:-1].requires_grad_(False)

    def forward(self, x_TBE: Tensor) -> Tensor:
        h = c = [x_TBE.new_zeros(x_TBE.shape[1], self.hidden)] * len(self.own)
        outputs = []
        for x_BE in x_TBE.unbind():
            sent = [broadcast(h_BH) for broadcast, h_BH in zip(self.broadcast, h[1:], strict=True)]
            states = []
            for j, own in enumerate(self.own):
                gates_BG = sum(sent[j:], self.inputs[j](x_BE) + own(h[j]))
                if j:
                    gates_BG = gates_BG + self.collect[j - 1](sum(h[1:j], h[0]))
                states.append(_advance(gates_BG, c[j]))
            h, c = (list(part) for part in zip(*states, strict=True))
            outputs.append(sum(h[1:], h[0]))
        return torch.stack(outputs)


class StackedCell(SteppedCell):
    """The same function, with the input products outside the loop and one product inside it."""

    def forward(self, x_TBE: Tensor) -> Tensor:
        modules, batch = range(len(self.own)), x_TBE.shape[1]

        def block(source: int, target: int) -> nn.Module:
            if source == target:
                return self.own[target]
            return self.collect[target - 1] if source < target else self.broadcast[source - 1]

        recurrent_SA = torch.cat([torch.cat([block(i, j).weight.T for j in modules], 1) for i in modules])
        biases = [
            sum(layer.bias for layer in (*self.collect[max(j - 1, 0) : j], *self.broadcast[j:]))
            for j in modules
        ]
        drive_TBA = torch.cat(
            [layer(x_TBE) + bias for layer, bias in zip(self.inputs, biases, strict=True)], 2
        )
        h_BKH = c_BKH = x_TBE.new_zeros(batch, len(modules), self.hidden)
        outputs = []
        for drive_BA in drive_TBA.unbind():
            gates_BA = torch.addmm(drive_BA, h_BKH.view(batch, -1), recurrent_SA)
            h_BKH, c_BKH = _advance(gates_BA.view(batch, len(modules), -1), c_BKH)
            outputs.append(h_BKH)
        return torch.stack(outputs).sum(2)


def _advance(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    f, i, o, g = gates.chunk(4, -1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


class Peer(nn.Module):
    def __init__(self, sizes: dict[str, int], modules: int, dropout: float, tuned: bool) -> None:
        super().__init__()
        width, hidden = sizes["width"], sizes["hidden"]
        self.tuned, self.dropout = tuned, nn.Dropout(dropout)
        self.embedding = nn.Embedding(sizes["words"], width, sparse=tuned)
        cell = StackedCell if tuned else SteppedCell
        self.lstm = nn.LSTM(width, hidden, bidirectional=True) if modules == 1 else None
        self.cells = nn.ModuleList(cell(width, hidden, modules) for _ in range(2 * (modules > 1)))
        self.slots, self.intents = (
            nn.Linear(2 * hidden, sizes["tags"]),
            nn.Linear(2 * hidden, sizes["intents"]),
        )

    def forward(self, words_TB: Tensor, lengths_B: Tensor) -> tuple[Tensor, Tensor]:
        """`lengths_B` is on the host. The tuned peer's utterances all have one length."""
        x_TBE = self.dropout(self.embedding(words_TB))
        last_B, batch_B = lengths_B.to(x_TBE.device) - 1, torch.arange(len(lengths_B), device=x_TBE.device)
        if self.lstm is None:
            time_T1 = torch.arange(len(x_TBE), device=x_TBE.device)[:, None]
            mirror_TB = torch.where(time_T1 <= last_B, last_B - time_T1, time_T1)
            backward_TBH = self.cells[1](x_TBE[mirror_TB, batch_B])[mirror_TB, batch_B]
            h_TBH = torch.cat([self.cells[0](x_TBE), backward_TBH], 2)
        elif self.tuned:
            h_TBH = self.lstm(x_TBE)[0]
        else:
            h_TBH = pad_packed_sequence(
                self.lstm(pack_padded_sequence(x_TBE, lengths_B, enforce_sorted=False))[0]
            )[0]
        h_TBH = self.dropout(h_TBH)
        forward_TBH, backward_TBH = h_TBH.chunk(2, 2)
        return self.slots(h_TBH), self.intents(torch.cat([forward_TBH[last_B, batch_B], backward_TBH[0]], 1))

    def optimizers(self) -> list[torch.optim.Optimizer]:
        trained = [weight for weight in self.parameters() if weight.requires_grad]
        if not self.tuned:
            return [torch.optim.Adam(trained, fused=True)]
        return [torch.optim.SparseAdam(trained[:1]), torch.optim.Adam(trained[1:], fused=True)]

    def update(self, batch: Batch, optimizers: Sequence[torch.optim.Optimizer]) -> Tensor:
        words_TB, tags_TB, intents_B = (
            part.to(self.slots.weight.device, non_blocking=True) for part in batch[:3]
        )
        tags_TBL, intents_BI = self(words_TB, batch[3])
        loss = nn.functional.cross_entropy(tags_TBL.flatten(0, 1), tags_TB.flatten(), ignore_index=NO_LABEL)
        loss = loss + nn.functional.cross_entropy(intents_BI, intents_B)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()


def groups(lengths_B: np.ndarray, size: int, tuned: bool) -> list[np.ndarray]:
    """Row numbers in batches: in order, or, for the tuned peer, of one length each."""
    pools = (
        [np.flatnonzero(lengths_B == n) for n in np.unique(lengths_B)]
        if tuned
        else [np.arange(len(lengths_B))]
    )
    return [pool[start : start + size] for pool in pools for start in range(0, len(pool), size)]


def collate(rows: Encoded, members: np.ndarray) -> Batch:
    spans = [slice(rows.starts_B[index], rows.starts_B[index] + rows.lengths_B[index]) for index in members]
    return (
        pad_sequence([torch.from_numpy(rows.features_NF[span, 0]) for span in spans]).long(),
        pad_sequence([torch.from_numpy(rows.tags_N[span]) for span in spans], padding_value=NO_LABEL).long(),
        torch.from_numpy(rows.intents_B[members]).long(),
        torch.from_numpy(rows.lengths_B[members]).long(),
    )
