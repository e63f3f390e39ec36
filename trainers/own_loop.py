"""Write the training loop yourself, on the loader. It needs no Ray. Settings for the data may follow."""

import sys

import torch

from distgnn import Loader, nn, prepare
from distgnn.sampling import LaborSampler, NeighborSampler

EPOCHS, BATCH_SIZE = 5, 256


def main(settings: list[str]) -> None:
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    data = prepare("demo", settings)
    x, y = torch.tensor(data.features, device=device), torch.tensor(data.labels, device=device)
    model = nn.GraphSAGE(x.shape[1], data.num_classes, hidden=64, layers=2, dropout=0.2).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    loader = Loader(LaborSampler(data.graph, [10, 5]), data.splits["train"], BATCH_SIZE, device=device)
    for epoch in range(1, EPOCHS + 1):
        for batch in loader:
            logits = model(batch.blocks, x[batch.input_nodes])[batch.seed_index]
            loss = torch.nn.functional.cross_entropy(logits, y[batch.seeds])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")

    model.eval()
    correct, all_neighbours = 0, NeighborSampler(data.graph, [-1, -1])
    with torch.no_grad():
        for batch in Loader(all_neighbours, data.splits["test"], 4096, shuffle=False, device=device):
            logits = model(batch.blocks, x[batch.input_nodes])[batch.seed_index]
            correct += int((logits.argmax(1) == y[batch.seeds]).sum())
    kind = " on generated data" if data.generated else ""
    print(f"test accuracy{kind}: {correct / len(data.splits['test']):.3f}")


if __name__ == "__main__":
    main(sys.argv[1:])
