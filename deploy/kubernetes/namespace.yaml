apiVersion: v1
kind: Namespace
metadata:
  name: rocecap
  labels:
    # The stricter levels refuse host namespaces and host paths.
    pod-security.kubernetes.io/enforce: privileged
