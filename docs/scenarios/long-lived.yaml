# Made up: 40 pods that run throughout, and rare outages. The second family is dearer.
duration: 30d
restartCost: 5m
groups:
  - { name: m5-a, purchase: spot, type: m5.xlarge, zone: a, price: 0.067, randomOutages: &rare { up: 3d, down: 1h } }
  - { name: m5-b, purchase: spot, type: m5.xlarge, zone: b, price: 0.071, randomOutages: *rare }
  - { name: m6i-a, purchase: spot, type: m6i.xlarge, zone: a, price: 0.075, randomOutages: *rare }
  - { name: r5-a, purchase: spot, type: r5.xlarge, zone: a, price: 0.084, randomOutages: *rare }
  - { name: on-demand, purchase: on-demand, type: m5.xlarge, price: 0.192 }
demand:
  levels: [{ from: 0s, pods: 40 }]
