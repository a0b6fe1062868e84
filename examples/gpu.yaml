# A GPU node with a rail for each GPU. A rail's sniffer stands by while a collective runs, and returns
# when that hangs, so an incident has the retries and the timeline of every rail that failed.
version: 1
directory: /var/lib/rocecap
disk_budget: 20GiB
metrics: 127.0.0.1:9791
policies:
  - name: rails
    device: mlx5_*
    recorder:
      memory: 256MiB          # for each port
      after: 5s
    triggers:
      - counter: qp-errors
        cooldown: 5m
      - counter: loss
        increase: 100
        within: 1s
        cooldown: 10m
      - event: stall
      - event: qp-error
      - event: link
