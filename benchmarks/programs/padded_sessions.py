"""`hpcrec`, but masked training pads every session to the longest length, as other libraries do.

Nothing attends to the padding, so the losses stay the same. It is spared the input projection, and
the last layer still computes only the masked places: both favour this side.
"""

import sys
from dataclasses import replace

import numpy as np
import torch

from hpcrec.cli.main import main
from hpcrec.models.sessions import model, xlnet

_forward, _lay_out = model.NextItemModel.forward, xlnet.lay_out


def _padded_forward(self, prompt, rows, device, draw=None):
    span = self.config.max_session_length
    real = (np.arange(span) < prompt.lengths[:, None]).reshape(-1)
    masks = np.ones(len(real), np.bool_)
    masks[real] = prompt.masks
    lengths, queries = np.full_like(prompt.lengths, span), np.flatnonzero(real)[prompt.queries]

    def lay_out(*arguments):
        bins = _lay_out(*arguments)
        padding = device.put(~real, torch.bool).view(-1, 1, 1, span)
        return bins._replace(barred=bins.barred | padding)

    xlnet.lay_out = lay_out
    padded = replace(prompt, lengths=lengths, masks=masks, queries=queries)
    return _forward(self, padded, rows, device, draw)


if __name__ == "__main__":
    model.NextItemModel.forward = _padded_forward
    sys.exit(main())
