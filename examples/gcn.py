"""Train a graph convolutional network on the karate club graph, through torch-sparse's operators."""

import torch
from torch_geometric.datasets import KarateClub
from torch_geometric.nn import GCN
from torch_sparse import SparseTensor

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
graph = KarateClub()[0].to(device)
adjacency = SparseTensor.from_edge_index(graph.edge_index)
model = GCN(graph.num_features, hidden_channels=16, num_layers=2, out_channels=4).to(device)
optimiser = torch.optim.Adam(model.parameters(), lr=0.05)

for epoch in range(41):
    optimiser.zero_grad()
    scores = model(graph.x, adjacency)
    loss = torch.nn.functional.cross_entropy(scores[graph.train_mask], graph.y[graph.train_mask])
    loss.backward()
    optimiser.step()
    if epoch % 10 == 0:
        right = (scores.argmax(1) == graph.y).float().mean()
        print(f"{device}, epoch {epoch}: loss {loss:.4f}, {right:.0%} of nodes right")
