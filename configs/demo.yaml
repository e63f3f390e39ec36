# GraphSAGE on a small generated graph. Needs no data.
data:
  generate: {nodes: 20000, edges: 200000, features: 32, classes: 8}
model: {kind: sage, hidden: 64, dropout: 0.2}
sampler: {fanouts: [10, 5]}
train: {epochs: 10, batch_size: 512}
optim: {lr: 0.01}
cluster: {partitions: 2, trainers: 2}
