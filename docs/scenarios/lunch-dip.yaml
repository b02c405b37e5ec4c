# A made-up working day for `simulate`: load falls over lunch, and again in the evening.
duration: 12h
groups:
  - { name: spot, purchase: spot, type: m5.xlarge, price: 0.07 }
  - { name: on-demand, purchase: on-demand, type: m5.xlarge, price: 0.192 }
demand:
  levels:
    - { from: 0h, pods: 100 }
    - { from: 3h, pods: 30 }
    - { from: 3h45m, pods: 100 }
    - { from: 8h, pods: 30 }
