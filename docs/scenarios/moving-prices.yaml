# Made up: spot prices that wander, so that the cheapest group at the start doesn't stay the cheapest.
duration: 30d
restartCost: 5m
priceDrift: 20%
groups:
  - { name: m5-a, purchase: spot, type: m5.xlarge, zone: a, price: 0.067, randomOutages: &daily { up: 1d, down: 1h } }
  - { name: m5-b, purchase: spot, type: m5.xlarge, zone: b, price: 0.071, randomOutages: *daily }
  - { name: m6i-a, purchase: spot, type: m6i.xlarge, zone: a, price: 0.075, randomOutages: *daily }
  - { name: m6i-b, purchase: spot, type: m6i.xlarge, zone: b, price: 0.078, randomOutages: *daily }
  - { name: r5-a, purchase: spot, type: r5.xlarge, zone: a, price: 0.084, randomOutages: *daily }
  - { name: on-demand, purchase: on-demand, type: m5.xlarge, price: 0.192 }
demand:
  jobs: { every: 15m, maxPods: 8, runFor: 1h }
  levels: [{ from: 0s, pods: 10 }]
