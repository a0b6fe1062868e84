# A capture host whose port only receives a switch's copies. Its counters and QPs say
# nothing of that traffic, so every trigger looks at the wire.
version: 1
directory: /var/lib/rocecap
disk_budget: 500GiB
min_free: 20GiB
metrics: 127.0.0.1:9791
policies:
  - name: fabric
    interface: eth2
    mirror: true              # RoCE frames end here: never set it on a port that does RDMA
    buffer: 256MiB
    snap: headers
    record:
      rotate_size: 1GiB
      rotate_every: 5m
      keep: 2d
      compress: zstd
    recorder:
      memory: 1GiB
      before: 60s
      after: 2s
    triggers:
      - event: stall
      - event: fatal-nak
      - event: cm-reject
      - event: link
      - frame: nak
        cooldown: 10m
