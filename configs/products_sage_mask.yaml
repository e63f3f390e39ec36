# products_sage, sampled by the generated edge data `mask`: ogbn-products has none of its own.
# The data is read from dataset/ogbn_products, and downloaded there if it is missing.
data: {name: ogbn-products, random_edge_seed: 0}
model: {kind: sage, hidden: 256, dropout: 0.5}
sampler: {fanouts: [15, 10, 5], mask: mask}
train: {epochs: 20, batch_size: 1024}
optim: {lr: 0.003}
eval: {fanouts: [15, 10, 5]}
