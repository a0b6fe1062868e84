# A flight recorder for a host with one RDMA port. It writes no capture until a connection fails.
# Check changes with: rocecap check -c FILE
version: 1
directory: /var/lib/rocecap
disk_budget: 10GiB
min_free: 5%
# metrics: 127.0.0.1:9791
policies:
  - name: default
    device: auto              # with several ports, name one: see 'rocecap devices'
    snap: headers             # no payload
    # On a hardware NIC, capturing copies every frame over PCIe. To pause while the port is busy:
    # max_rate: 40Gb/s
    recorder:
      memory: 192MiB
      before: 60s
      after: 2s
    triggers:
      - counter: qp-errors
      - event: stall
      - event: qp-error
      - event: fatal-nak
      - event: cm-reject
      - event: link
