# promtool test rules alerts_test.yml
# In each test only the instance "bad" may alert.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: an incident alerts for ten minutes, and old ones and a restart do not
    interval: 1m
    input_series:
      - {series: 'rocecap_incidents_total{job="rocecap", instance="bad", policy="default"}', values: 0x9 1x50}
      - {series: 'rocecap_incidents_total{job="rocecap", instance="steady", policy="default"}', values: 7x60}
      - {series: 'rocecap_incidents_total{job="rocecap", instance="restarted", policy="default"}', values: 7x9 0x50}
    alert_rule_test:
      - {alertname: RocecapIncident, eval_time: 9m, exp_alerts: []}
      - {alertname: RocecapIncident, eval_time: 21m, exp_alerts: []}
      - alertname: RocecapIncident
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad, policy: default}
            exp_annotations:
              summary: Policy default on bad recorded an incident
              description: Run 'rocecap incidents' there for the verdict. Snapshots count too.

  - name: an incident that was not written
    interval: 1m
    input_series:
      - {series: 'rocecap_incident_failures_total{job="rocecap", instance="bad", policy="default"}', values: 0x9 1x50}
      - {series: 'rocecap_incident_failures_total{job="rocecap", instance="steady", policy="default"}', values: 7x60}
      - {series: 'rocecap_incident_failures_total{job="rocecap", instance="restarted", policy="default"}', values: 7x9 0x50}
    alert_rule_test:
      - {alertname: RocecapIncidentLost, eval_time: 9m, exp_alerts: []}
      - {alertname: RocecapIncidentLost, eval_time: 26m, exp_alerts: []}
      - alertname: RocecapIncidentLost
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: rocecap, instance: bad, policy: default}
            exp_annotations:
              summary: Policy default on bad could not write an incident
              description: The log has the cause. Check the disk, disk_budget and min_free.

  - name: a daemon that is down, but not a restart or another job
    interval: 1m
    input_series:
      - {series: 'up{job="rocecap", instance="bad"}', values: 1x9 0x50}
      - {series: 'up{job="rocecap", instance="restarted"}', values: 1x12 0 0 0 1x40}
      - {series: 'up{job="node", instance="other"}', values: 0x60}
    alert_rule_test:
      - {alertname: RocecapDown, eval_time: 14m, exp_alerts: []}
      - alertname: RocecapDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad}
            exp_annotations:
              summary: rocecap on bad does not answer
              description: Nothing may be recorded there. Read its log.

  - name: three restarts, but not one or those of another program
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="rocecap", instance="bad"}', values: 1x4 300x4 600x4 900x45}
      - {series: 'rocecap_build_info{job="rocecap", instance="bad", version="devel"}', values: 1x60}
      - {series: 'process_start_time_seconds{job="rocecap", instance="upgraded"}', values: 1x9 600x50}
      - {series: 'rocecap_build_info{job="rocecap", instance="upgraded", version="devel"}', values: 1x60}
      - {series: 'process_start_time_seconds{job="node", instance="bad"}', values: 0+60x60}
    alert_rule_test:
      - {alertname: RocecapRestarting, eval_time: 14m, exp_alerts: []}
      - {alertname: RocecapRestarting, eval_time: 40m, exp_alerts: []}
      - alertname: RocecapRestarting
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad}
            exp_annotations:
              summary: rocecap on bad keeps restarting
              description: Each restart loses the history. Compare its memory limit with 'rocecap check'.

  - name: a long wait, but not a device reset or an armed policy
    interval: 1m
    input_series:
      - {series: 'rocecap_policy_state{job="rocecap", instance="bad", policy="default", state="waiting"}', values: 1x60}
      - {series: 'rocecap_policy_state{job="rocecap", instance="reset", policy="default", state="waiting"}', values: 0x7 1x4 0x45}
      - {series: 'rocecap_policy_state{job="rocecap", instance="armed", policy="default", state="waiting"}', values: 0x60}
      - {series: 'rocecap_policy_state{job="rocecap", instance="armed", policy="default", state="armed"}', values: 1x60}
    alert_rule_test:
      - {alertname: RocecapPolicyWaiting, eval_time: 9m, exp_alerts: []}
      - alertname: RocecapPolicyWaiting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad, policy: default}
            exp_annotations:
              summary: Policy default on bad is waiting for its device
              description: It records nothing. 'rocecap status' gives the reason, and 'rocecap doctor' the remedy.

  - name: an unhealthy policy, but not one that waits
    interval: 1m
    input_series:
      - {series: 'rocecap_policy_healthy{job="rocecap", instance="bad", policy="default"}', values: 0x60}
      - {series: 'rocecap_policy_state{job="rocecap", instance="bad", policy="default", state="waiting"}', values: 0x60}
      - {series: 'rocecap_policy_healthy{job="rocecap", instance="waiting", policy="default"}', values: 0x60}
      - {series: 'rocecap_policy_state{job="rocecap", instance="waiting", policy="default", state="waiting"}', values: 1x60}
      - {series: 'rocecap_policy_healthy{job="rocecap", instance="well", policy="default"}', values: 1x60}
      - {series: 'rocecap_policy_state{job="rocecap", instance="well", policy="default", state="waiting"}', values: 0x60}
    alert_rule_test:
      - {alertname: RocecapCannotWrite, eval_time: 4m, exp_alerts: []}
      - alertname: RocecapCannotWrite
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad, policy: default}
            exp_annotations:
              summary: Policy default on bad cannot write
              description: "'rocecap status' gives the reason. Check the disk, disk_budget and min_free."

  - name: a policy that is mostly paused, but not now and then
    interval: 1m
    input_series:
      - {series: 'rocecap_policy_state{job="rocecap", instance="bad", policy="default", state="paused"}', values: 1x9 0 1x50}
      - {series: 'rocecap_policy_state{job="rocecap", instance="bursts", policy="default", state="paused"}', values: 0x24 1x9 0x25}
    alert_rule_test:
      - {alertname: RocecapMostlyPaused, eval_time: 29m, exp_alerts: []}
      - alertname: RocecapMostlyPaused
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: info, job: rocecap, instance: bad, policy: default}
            exp_annotations:
              summary: Policy default on bad is paused most of the time
              description: The port is busier than max_rate, so an incident would have few frames.

  - name: steady drops, but not one burst
    interval: 1m
    input_series:
      - {series: 'rocecap_frames_dropped_total{job="rocecap", instance="bad", policy="default"}', values: 0+100x60}
      - {series: 'rocecap_frames_dropped_total{job="rocecap", instance="burst", policy="default"}', values: 0x9 5000x50}
    alert_rule_test:
      - {alertname: RocecapFramesDropped, eval_time: 10m, exp_alerts: []}
      - alertname: RocecapFramesDropped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad, policy: default}
            exp_annotations:
              summary: Policy default on bad keeps dropping frames
              description: The capture loses them, not the network. Narrow the filter, lower snap or raise buffer.

  - name: steady misses, but not one burst
    interval: 1m
    input_series:
      - {series: 'rocecap_frames_missed_total{job="rocecap", instance="bad", policy="default"}', values: 0+100x60}
      - {series: 'rocecap_frames_missed_total{job="rocecap", instance="burst", policy="default"}', values: 0x9 5000x50}
    alert_rule_test:
      - {alertname: RocecapFramesMissed, eval_time: 10m, exp_alerts: []}
      - alertname: RocecapFramesMissed
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad, policy: default}
            exp_annotations:
              summary: Policy default on bad keeps missing frames
              description: They are lost before the filter, so a narrower one will not help. Raise buffer or set max_rate.

  - name: a bad file, but not one that was soon corrected
    interval: 1m
    input_series:
      - {series: 'rocecap_last_reload_successful{job="rocecap", instance="bad"}', values: 0x60}
      - {series: 'rocecap_last_reload_successful{job="rocecap", instance="corrected"}', values: 1x2 0x3 1x50}
    alert_rule_test:
      - {alertname: RocecapReloadRefused, eval_time: 4m, exp_alerts: []}
      - alertname: RocecapReloadRefused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad}
            exp_annotations:
              summary: rocecap on bad refused its configuration
              description: It runs on the old one, and may not start again. 'rocecap status' lists the mistakes.

  - name: a failed hook
    interval: 1m
    input_series:
      - {series: 'rocecap_hook_failures_total{job="rocecap", instance="bad", policy="default"}', values: 0x9 1x50}
      - {series: 'rocecap_hook_failures_total{job="rocecap", instance="steady", policy="default"}', values: 7x60}
      - {series: 'rocecap_hook_failures_total{job="rocecap", instance="restarted", policy="default"}', values: 7x9 0x50}
    alert_rule_test:
      - {alertname: RocecapHookFailed, eval_time: 9m, exp_alerts: []}
      - {alertname: RocecapHookFailed, eval_time: 26m, exp_alerts: []}
      - alertname: RocecapHookFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad, policy: default}
            exp_annotations:
              summary: on_incident of policy default on bad failed
              description: The incident is on disk, but whoever the program tells may not know. Read the log.

  - name: a long outage of NATS, but not its restart
    interval: 1m
    input_series:
      - {series: 'rocecap_fleet_connected{job="rocecap", instance="bad"}', values: 0x60}
      - {series: 'rocecap_fleet_connected{job="rocecap", instance="blip"}', values: 1x8 0x2 1x45}
    alert_rule_test:
      - {alertname: RocecapFleetDisconnected, eval_time: 9m, exp_alerts: []}
      - alertname: RocecapFleetDisconnected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad}
            exp_annotations:
              summary: rocecap on bad cannot reach NATS
              description: Local capture goes on and uploads wait, but incidents get no second end.

  - name: stuck uploads, but not a moving queue, an empty one or an outage
    interval: 1m
    input_series:
      - {series: 'rocecap_fleet_uploads_pending{job="rocecap", instance="bad"}', values: 2x60}
      - {series: 'rocecap_fleet_connected{job="rocecap", instance="bad"}', values: 1x60}
      - {series: 'rocecap_fleet_uploads_total{job="rocecap", instance="bad"}', values: 4x60}
      - {series: 'rocecap_fleet_uploads_pending{job="rocecap", instance="moving"}', values: 2x60}
      - {series: 'rocecap_fleet_connected{job="rocecap", instance="moving"}', values: 1x60}
      - {series: 'rocecap_fleet_uploads_total{job="rocecap", instance="moving"}', values: 0+1x60}
      - {series: 'rocecap_fleet_uploads_pending{job="rocecap", instance="idle"}', values: 0x60}
      - {series: 'rocecap_fleet_connected{job="rocecap", instance="idle"}', values: 1x60}
      - {series: 'rocecap_fleet_uploads_total{job="rocecap", instance="idle"}', values: 4x60}
      - {series: 'rocecap_fleet_uploads_pending{job="rocecap", instance="offline"}', values: 2x60}
      - {series: 'rocecap_fleet_connected{job="rocecap", instance="offline"}', values: 0x60}
      - {series: 'rocecap_fleet_uploads_total{job="rocecap", instance="offline"}', values: 4x60}
    alert_rule_test:
      - {alertname: RocecapFleetUploadsStuck, eval_time: 14m, exp_alerts: []}
      - alertname: RocecapFleetUploadsStuck
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad}
            exp_annotations:
              summary: Uploads from bad make no progress
              description: NATS is connected but takes none. Read the log, and check JetStream's storage and the user's permissions.

  - name: an abandoned upload
    interval: 1m
    input_series:
      - {series: 'rocecap_fleet_uploads_abandoned_total{job="rocecap", instance="bad"}', values: 0x9 1x50}
      - {series: 'rocecap_fleet_uploads_abandoned_total{job="rocecap", instance="steady"}', values: 7x60}
      - {series: 'rocecap_fleet_uploads_abandoned_total{job="rocecap", instance="restarted"}', values: 7x9 0x50}
    alert_rule_test:
      - {alertname: RocecapFleetUploadAbandoned, eval_time: 9m, exp_alerts: []}
      - {alertname: RocecapFleetUploadAbandoned, eval_time: 26m, exp_alerts: []}
      - alertname: RocecapFleetUploadAbandoned
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad}
            exp_annotations:
              summary: rocecap on bad gave up uploading an incident
              description: "'rocecap fleet fetch' will lack this end. The log has the cause."

  - name: a refused request
    interval: 1m
    input_series:
      - {series: 'rocecap_fleet_requests_refused_total{job="rocecap", instance="bad"}', values: 0x9 1x50}
      - {series: 'rocecap_fleet_requests_refused_total{job="rocecap", instance="steady"}', values: 7x60}
      - {series: 'rocecap_fleet_requests_refused_total{job="rocecap", instance="restarted"}', values: 7x9 0x50}
    alert_rule_test:
      - {alertname: RocecapFleetRequestsRefused, eval_time: 9m, exp_alerts: []}
      - {alertname: RocecapFleetRequestsRefused, eval_time: 26m, exp_alerts: []}
      - alertname: RocecapFleetRequestsRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: info, job: rocecap, instance: bad}
            exp_annotations:
              summary: rocecap on bad refused a request for a snapshot
              description: An incident on another host may lack this end.

  - name: queued hooks
    interval: 1m
    input_series:
      - {series: 'rocecap_hooks_queued{job="rocecap", instance="bad", policy="storage"}', values: 0x9 1x50}
      - {series: 'rocecap_hooks_queued{job="rocecap", instance="good", policy="storage"}', values: 0x9 1x2 0x48}
    alert_rule_test:
      - {alertname: RocecapHooksQueued, eval_time: 14m, exp_alerts: []}
      - alertname: RocecapHooksQueued
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad, policy: storage}
            exp_annotations:
              summary: on_incident of policy storage on bad is falling behind
              description: 16 copies are running. Find out what they wait for, or lower on_incident_timeout.

  - name: a blocked log
    interval: 1m
    input_series:
      - {series: 'rocecap_log_blocked{job="rocecap", instance="bad"}', values: 0x9 1x50}
      - {series: 'rocecap_log_blocked{job="rocecap", instance="good"}', values: 0x9 1x2 0x48}
    alert_rule_test:
      - {alertname: RocecapLogBlocked, eval_time: 14m, exp_alerts: []}
      - alertname: RocecapLogBlocked
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad}
            exp_annotations:
              summary: The log of rocecap on bad is not getting out
              description: Incidents are still saved. Check the program that reads its stderr.

  - name: a recorder without room
    interval: 1m
    input_series:
      - {series: 'rocecap_forgotten_total{job="rocecap", instance="bad", policy="storage", what="retries"}', values: 0x9 1x50}
      - {series: 'rocecap_forgotten_total{job="rocecap", instance="good", policy="storage", what="retries"}', values: 7x60}
    alert_rule_test:
      - {alertname: RocecapForgetting, eval_time: 9m, exp_alerts: []}
      - alertname: RocecapForgetting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad, policy: storage}
            exp_annotations:
              summary: Policy storage on bad cannot follow every connection
              description: It may miss a fault. Raise recorder.memory, or narrow the filter.

  - name: a port on which nothing can capture
    interval: 1m
    input_series:
      - {series: 'rocecap_port_fallback{job="rocecap", instance="bad", policy="rails", port="mlx5_3:1"}', values: 1x60}
      - {series: 'rocecap_port_fallback{job="rocecap", instance="bad", policy="rails", port="mlx5_4:1"}', values: 0x60}
    alert_rule_test:
      - {alertname: RocecapCannotCapture, eval_time: 9m, exp_alerts: []}
      - alertname: RocecapCannotCapture
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad, policy: rails, port: "mlx5_3:1"}
            exp_annotations:
              summary: Nothing can capture on mlx5_3:1 of bad
              description: Its incidents have no frames. 'rocecap status' gives the cause. If that is as expected, set source to none.

  - name: a link that is down
    interval: 1m
    input_series:
      - {series: 'rocecap_link_down{job="rocecap", instance="bad", policy="storage"}', values: 0x9 1x50}
      - {series: 'rocecap_link_down{job="rocecap", instance="good", policy="storage"}', values: 0x9 1x2 0x48}
    alert_rule_test:
      - {alertname: RocecapLinkDown, eval_time: 14m, exp_alerts: []}
      - alertname: RocecapLinkDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: rocecap, instance: bad, policy: storage}
            exp_annotations:
              summary: A port of policy storage on bad has no link
              description: Check the cable and the switch. The log says when the link went.
