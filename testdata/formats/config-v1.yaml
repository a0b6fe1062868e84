# Every key of version 1. Later releases must read this file the same way: never edit it.
version: 1
directory: /srv/rocecap
disk_budget: 20GiB
min_free: 7.5%
socket: /run/rocecap/other.sock
metrics: 127.0.0.1:9791
poll_interval: 250ms
policies:
  - name: storage
    device: mlx5_0:1
    source: verbs
    buffer: 32MiB
    arm: on-trigger
    max_rate: 40Gb/s
    filter: gid 192.0.2.0/24
    snap: 128
    recorder:
      memory: 256MiB
      before: 90s
      after: 3s
    triggers:
      - counter: qp-errors
        cooldown: 5m
      - counter: packet_seq_err
        increase: 100
        within: 1s
    on_incident: [/usr/local/bin/page-me, --team, storage]
    on_incident_timeout: 10s
  - name: fabric
    interface: eth2
    mirror: true
    force: true
    record:
      rotate_size: 128MiB
      rotate_every: 10m
      keep: 2d
      compress: zstd
    triggers:
      - frame: nak or rnr
      - event: stall
