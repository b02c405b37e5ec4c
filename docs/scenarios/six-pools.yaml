# Made up: six pools of like price that fail apart, under jobs and 24 pods that run throughout.
duration: 30d
restartCost: 5m
groups:
  - { name: m5-a, purchase: spot, type: m5.xlarge, zone: a, price: 0.070, randomOutages: &rare { up: 3d, down: 1h } }
  - { name: m5-b, purchase: spot, type: m5.xlarge, zone: b, price: 0.071, randomOutages: *rare }
  - { name: m5-c, purchase: spot, type: m5.xlarge, zone: c, price: 0.072, randomOutages: *rare }
  - { name: m6i-a, purchase: spot, type: m6i.xlarge, zone: a, price: 0.0705, randomOutages: *rare }
  - { name: m6i-b, purchase: spot, type: m6i.xlarge, zone: b, price: 0.0715, randomOutages: *rare }
  - { name: m6i-c, purchase: spot, type: m6i.xlarge, zone: c, price: 0.0725, randomOutages: *rare }
  - { name: on-demand, purchase: on-demand, type: m5.xlarge, price: 0.192 }
demand:
  jobs: { every: 10m, maxPods: 8, runFor: 2h }
  levels: [{ from: 0s, pods: 24 }]
