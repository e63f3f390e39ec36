# GraphSAGE on ogbn-papers100M, with citations made undirected.
# The data is read from dataset/ogbn_papers100M, and downloaded there if it is missing. By calculation its store takes
# 72 GB, which should fit in memory.
data: {name: ogbn-papers100M, undirected: true}
model: {kind: sage, hidden: 256, dropout: 0.5}
sampler: {fanouts: [15, 10, 5]}
train: {epochs: 20, batch_size: 1024}
optim: {lr: 0.003}
eval: {fanouts: [15, 10, 5]}
run: {checkpoint_every: 500}
