// Package deploy tests the files under deploy against the daemon and against
// Prometheus. It runs no container engine, Kubernetes or Grafana.
package deploy
