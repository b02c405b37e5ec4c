# Made up: pods and nodes of several sizes, groups of several zones and types, and balancing.
duration: 30d
restartCost: 5m
priceDrift: 10%
balanceSimilarNodeGroups: true
groups:
  - { name: small-a, purchase: spot, type: m5.xlarge, zone: a, price: 0.070, randomOutages: &daily { up: 1d, down: 1h } }
  - { name: small-b, purchase: spot, type: m5.xlarge, zone: b, price: 0.072, randomOutages: *daily }
  - name: medium
    purchase: spot
    types: [m5.2xlarge, m6i.2xlarge]
    zones: [a, b]
    price: 0.146
    podsPerNode: 4
    randomOutages: *daily
  - { name: large-a, purchase: spot, type: m5.8xlarge, zone: a, price: 0.53, podsPerNode: 16, randomOutages: *daily }
  - { name: on-demand, purchase: on-demand, type: m5.2xlarge, price: 0.384, podsPerNode: 4 }
demand:
  podSizes: [1, 1, 2, 3]
  jobs: { every: 15m, maxPods: 8, runFor: 1h }
  levels: [{ from: 0s, pods: 10 }]
