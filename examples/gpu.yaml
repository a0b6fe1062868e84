# A GPU node, whose ports are too busy to be copied all the time. Each rail costs only the
# reading of counters until one fires, so an incident shows what followed, not what came before.
version: 1
directory: /var/lib/rocecap
disk_budget: 20GiB
metrics: 127.0.0.1:9791
policies:
  - &rail
    name: rail0
    device: mlx5_0
    arm: on-trigger
    recorder:
      memory: 256MiB
      after: 5s
    triggers:
      - counter: qp-errors
        cooldown: 5m
      - counter: loss
        increase: 100
        within: 1s
        cooldown: 10m
      - event: link

  # Each further rail repeats the first.
  - <<: *rail
    name: rail1
    device: mlx5_1
