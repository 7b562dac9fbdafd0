"""A two-tower retrieval model of your own, on hpcrec's cache.

    python examples/two_towers.py
    mpirun -np 2 rank_to_device.sh python examples/two_towers.py --out towers

With --out it saves after each epoch, and goes on from there on any number of ranks.
The data is made up: each user likes one of four genres, and each item has one.
"""

import argparse
from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import nn

import hpcrec

USERS, ITEMS, WIDTH = 1_000_000_000, 100_000_000, 16  # 70 GB as plain tensors.
ACTIVE, GENRES = 500, 4
GLOBAL_BATCH, STEPS_PER_EPOCH = 2_048, 12

Batch = tuple[dict[str, torch.Tensor], torch.Tensor]


class TwoTowers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embeddings = hpcrec.CachedEmbeddings(
            {
                "user": hpcrec.Table(USERS, WIDTH, init_range=(-0.1, 0.1)),
                "item": hpcrec.Table(ITEMS, WIDTH, init_range=(-0.1, 0.1)),
            },
            cache_rows=800,
        )
        self.user_tower, self.item_tower = (
            nn.Sequential(nn.Linear(WIDTH, 32), nn.ReLU(), nn.Linear(32, WIDTH)) for _ in range(2)
        )

    def forward(self, ids: dict[str, torch.Tensor]) -> torch.Tensor:
        rows = self.embeddings(ids)
        user, item = rows["user"], rows["item"]
        return ((user + self.user_tower(user)) * (item + self.item_tower(item))).sum(1)


def batches(seed: int, steps: int, device: str) -> Iterator[Batch]:
    """Every rank makes the whole batch and takes its share, so their number changes nothing."""
    random = torch.Generator().manual_seed(seed)
    own = slice(hpcrec.rank(), None, hpcrec.world_size())
    for _ in range(steps):
        users, items, coins = torch.randint(ACTIVE, (3, GLOBAL_BATCH), generator=random)
        items = torch.where(coins % 3 > 0, items, items - items % GENRES + users % GENRES)
        liked = (users % GENRES == items % GENRES).float()
        ids = {"user": users[own] * (USERS // ACTIVE), "item": items[own] * (ITEMS // ACTIVE)}
        yield ids, liked[own].to(device)


def train_epoch(
    model: TwoTowers, optimizer: torch.optim.Optimizer, epoch: int, device: str
) -> None:
    data = batches(1 + epoch, STEPS_PER_EPOCH, device)
    for ids, liked in model.embeddings.lookahead(data, lambda batch: batch[0]):
        losses = nn.functional.binary_cross_entropy_with_logits(model(ids), liked, reduction="sum")
        optimizer.zero_grad()
        (losses / GLOBAL_BATCH).backward()
        hpcrec.sum_gradients(model)
        optimizer.step()


@torch.no_grad()
def accuracy(model: TwoTowers, device: str, steps: int = 2) -> float:
    right = [((model(ids) > 0) == liked).sum() for ids, liked in batches(0, steps, device)]
    return int(hpcrec.sum_over_ranks(torch.stack(right).sum())) / (steps * GLOBAL_BATCH)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains two towers on made-up data.")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--out", help="a folder for checkpoints that all ranks can reach")
    arguments = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)  # The same on every rank, and so are the first weights.
    model = TwoTowers().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    done = 0
    if arguments.out:
        with suppress(FileNotFoundError):
            saved = hpcrec.load_checkpoint(arguments.out, model)
            optimizer.load_state_dict(saved["optimizer"])
            done = saved["epochs"]

    for epoch in range(done, arguments.epochs):
        train_epoch(model, optimizer, epoch, device)
        score = accuracy(model, device)
        if hpcrec.rank() == 0:
            print(f"epoch {epoch + 1}: accuracy {score:.3f}", flush=True)
        if arguments.out:
            state = {"optimizer": optimizer.state_dict(), "epochs": epoch + 1}
            hpcrec.save_checkpoint(arguments.out, model, state)


if __name__ == "__main__":
    main()
