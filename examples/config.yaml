# A flight recorder for any host, with any number of RDMA ports. It writes no capture until a connection fails.
# Check changes with: rocecap check -c FILE
version: 1
directory: /var/lib/rocecap
disk_budget: 10GiB
min_free: 5%
# metrics: 127.0.0.1:9791
policies:
  - name: default
    device: all               # or a name, a glob or a list: see 'rocecap devices'
    snap: headers             # no payload
    arm: auto                 # a NIC's sniffer stands by while its port is too busy to copy
    recorder:
      memory: 192MiB          # for each port
      before: 60s
      after: 2s
    triggers:
      - counter: qp-errors
      - event: stall
      - event: qp-error
      - event: fatal-nak
      - event: cm-reject
      - event: link
      # - event: latency      # a peer stays far slower than usual, though nothing fails
