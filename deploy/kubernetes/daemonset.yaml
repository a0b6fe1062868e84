apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rocecap
  namespace: rocecap
  labels:
    app.kubernetes.io/name: rocecap
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rocecap
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Two daemons cannot share a node's port, socket and directory.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rocecap
    spec:
      # A sniffer can slow RDMA, so each node opts in: kubectl label node NODE rocecap=enabled
      nodeSelector:
        kubernetes.io/os: linux
        rocecap: enabled
      # The label alone decides, also on tainted GPU nodes, and a node in trouble keeps its recorder.
      tolerations:
        - operator: Exists
      # For the node's RDMA devices and netdevs, and its host name, which incidents carry.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # The kernel lists only the QPs of processes in the caller's PID namespace.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Time to finish the open files and incidents.
      terminationGracePeriodSeconds: 90
      containers:
        - name: rocecap
          image: localhost/rocecap:dev
          args: [run, -c, /etc/rocecap/config.yaml, --log-format, json]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # A host path does not get /dev/infiniband past the device cgroup: only this or a device plugin does
            # (unprivileged.yaml). The daemon starts by giving up all capabilities but the seven listed there.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          ports:
            - name: metrics
              containerPort: 9791
          # /healthz fails while a policy waits for its device or cannot write. The daemon recovers from both,
          # and a restart would lose its history, so only readiness uses it.
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 15
            timeoutSeconds: 5
          # Restart only a daemon that has not answered for five minutes.
          livenessProbe:
            exec:
              command: [/usr/bin/rocecap, status]
            periodSeconds: 60
            timeoutSeconds: 15
            failureThreshold: 5
          resources:
            # Memory: what 'rocecap check' reports, here for eight ports, plus 512Mi for analyzing an incident.
            # No CPU limit, since a throttled daemon drops frames.
            requests:
              cpu: 100m
              memory: 2560Mi
            limits:
              memory: 2560Mi
          volumeMounts:
            # A whole folder: a subPath mount would never see a change.
            - name: config
              mountPath: /etc/rocecap
              readOnly: true
            - name: nats
              mountPath: /etc/rocecap-nats
              readOnly: true
            - name: data
              mountPath: /var/lib/rocecap
            - name: run
              mountPath: /run/rocecap
            - name: devices
              mountPath: /dev/infiniband
      volumes:
        - name: config
          configMap:
            name: rocecap
        - name: nats
          secret:
            secretName: rocecap-nats
            optional: true
            defaultMode: 256 # 0400
        # The same path as in the pod, so that the paths that the daemon prints hold on the node.
        - name: data
          hostPath:
            path: /var/lib/rocecap
            type: DirectoryOrCreate
        # The socket, and the sniffer flag's earlier state, which outlives a killed pod and is shared with captures on the node.
        - name: run
          hostPath:
            path: /run/rocecap
            type: DirectoryOrCreate
        # A privileged container's own /dev lacks the devices that appear after it starts.
        - name: devices
          hostPath:
            path: /dev/infiniband
            type: DirectoryOrCreate
