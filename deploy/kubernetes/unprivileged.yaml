# A patch for daemonset.yaml, for nodes whose device plugin shares out the RDMA devices. Enable it in kustomization.yaml.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rocecap
  namespace: rocecap
spec:
  template:
    spec:
      containers:
        - name: rocecap
          securityContext:
            privileged: false
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              # IPC_LOCK lifts the memlock limit, which a pod cannot set.
              # The QP journal's probes need kernel.perf_event_paranoid of 2 or less, or else SYS_ADMIN and SETPCAP.
              # For the tc source, add SYS_RESOURCE before Linux 5.11 and SYS_ADMIN before 5.8.
              add: [BPF, PERFMON, NET_ADMIN, NET_RAW, IPC_LOCK, SYS_PTRACE, DAC_OVERRIDE]
            seccompProfile:
              type: RuntimeDefault
            # The default AppArmor and SELinux rules keep a container from the node's processes and host paths.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          resources:
            limits:
              rdma/hca_shared_devices_a: 1 # your plugin's name for them: see 'kubectl describe node'
