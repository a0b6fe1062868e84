# An NVMe-oF host or target. Change the device and the subnet to yours.
version: 1
directory: /var/lib/rocecap
disk_budget: 20GiB
min_free: 5%
metrics: 127.0.0.1:9791
policies:
  # What led to each failure.
  - name: storage
    device: mlx5_0
    filter: gid 192.0.2.0/24
    snap: headers             # full also shows NVMe commands, and stores the disks' data
    recorder:
      memory: 256MiB
      before: 60s
      after: 2s
    triggers:
      - counter: qp-errors
      - counter: loss
        increase: 100
        within: 1s
        cooldown: 10m
      - event: stall
      - event: qp-error
      - event: fatal-nak
      - event: cm-reject
      - event: link
      - event: latency
    # on_incident: [/usr/local/bin/page-me]

  # A week of connections and complaints, which are few.
  - name: control
    device: mlx5_0
    filter: cm or nak or rnr
    record:
      rotate_size: 64MiB
      rotate_every: 1h
      keep: 7d
      compress: zstd
