# A sampled three-layer GCN on ogbn-arxiv, with citations made undirected.
# The data is read from dataset/ogbn_arxiv, and downloaded there if it is missing.
data: {name: ogbn-arxiv, undirected: true}
model: {kind: gcn, hidden: 256, dropout: 0.5}
sampler: {fanouts: [15, 10, 5]}
train: {epochs: 30, batch_size: 1024}
optim: {lr: 0.003}
