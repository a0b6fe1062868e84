apiVersion: v1
kind: ConfigMap
metadata:
  name: rocecap
  namespace: rocecap
  labels:
    app.kubernetes.io/name: rocecap
data:
  # The daemon does not watch this file. After a change, run 'rocecap reload' in each pod.
  config.yaml: |
    version: 1
    directory: /var/lib/rocecap
    disk_budget: 10GiB
    # The kubelet starts to evict pods below 15%, if its images share this file system.
    min_free: 15%
    socket: /run/rocecap/control.sock
    # On every address of the node, for Prometheus and the readiness probe.
    metrics: ":9791"
    # The files are the keys of the optional Secret rocecap-nats.
    # fleet:
    #   url: nats://nats.nats.svc:4222
    #   credentials: /etc/rocecap-nats/nats.creds
    #   tls:
    #     ca: /etc/rocecap-nats/ca.crt
    #     cert: /etc/rocecap-nats/tls.crt
    #     key: /etc/rocecap-nats/tls.key
    policies:
      - name: default
        device: all               # the memory limit is for up to eight ports
        snap: headers             # no payload
        arm: auto                 # a NIC's sniffer stands by while its port is too busy to copy
        buffer: 48MiB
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
