# To merge into the configuration of a Prometheus that runs in the cluster, and may list and watch the namespace's pods.
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: rocecap
    scrape_interval: 30s
    # Pods that are not ready are scraped too: they are the ones to alert on.
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [rocecap]
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name, __meta_kubernetes_pod_container_port_name]
        regex: rocecap;metrics
        action: keep
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
