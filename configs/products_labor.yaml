# products_sage with LABOR-0, which reads about half the nodes per batch.
# The data is read from dataset/ogbn_products, and downloaded there if it is missing.
data: {name: ogbn-products}
model: {kind: sage, hidden: 256, dropout: 0.5}
sampler: {kind: labor, fanouts: [15, 10, 5]}
train: {epochs: 20, batch_size: 1024}
optim: {lr: 0.003}
eval: {fanouts: [15, 10, 5]}
