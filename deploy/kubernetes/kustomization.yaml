# kubectl apply -k deploy/kubernetes; see docs/deploy.md
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - configmap.yaml
  - daemonset.yaml
images:
  - name: localhost/rocecap
    newName: localhost/rocecap # where you pushed the image
    newTag: dev
# With an RDMA device plugin, the container need not be privileged:
# patches:
#   - path: unprivileged.yaml
