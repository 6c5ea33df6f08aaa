# For `promtool test rules`. Each alert fires on its fault, and none on a healthy server.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: healthy
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_requests_running{model="m"}', values: 3+0x30 }
      - { series: 'octavo_step_tokens_count{model="m"}', values: 0+900x30 }
      - { series: 'octavo_requests_total{model="m", status="OK"}', values: 0+1000x30 }
      - { series: 'octavo_requests_total{model="m", status="INTERNAL"}', values: 0+5x30 }
      - { series: 'octavo_requests_total{model="m", status="UNAVAILABLE"}', values: 0+120x30 }
      - { series: 'octavo_refusals_total{model="m", reason="OVERLOADED"}', values: 0+20x30 }
      - { series: 'octavo_refusals_total{model="m", reason="DRAINING"}', values: 0+100x30 }
      - { series: 'octavo_refusals_total{model="m", reason="WORKER_FAILED"}', values: 0+0x9 1+0x20 }
      - { series: 'octavo_expected_wait_seconds{model="m"}', values: 2+0x30 }
      - { series: 'octavo_requests_total{model="m", status="DEADLINE_EXCEEDED"}', values: 0+20x30 }
      - { series: 'octavo_queue_duration_seconds_bucket{model="m", le="1"}', values: 0+1000x30 }
      - { series: 'octavo_queue_duration_seconds_bucket{model="m", le="+Inf"}', values: 0+1000x30 }
      - { series: 'octavo_queue_duration_seconds_count{model="m"}', values: 0+1000x30 }
      - { series: 'octavo_preemptions_total{model="m"}', values: 0+20x30 }
      - { series: 'octavo_gpu_fused_graphs{model="m"}', values: 1+0x30 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 14m, exp_samples: [] }
      - { expr: ALERTS, eval_time: 30m, exp_samples: [] }

  - name: a key at its limit is no overload
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_requests_total{model="m", status="OK"}', values: 0+100x30 }
      - { series: 'octavo_requests_total{model="", status="UNAVAILABLE"}', values: 0+9000x30 }
      - { series: 'octavo_refusals_total{model="", reason="KEY_LIMIT"}', values: 0+9000x30 }
      - { series: 'octavo_key_refusals_total{key="k"}', values: 0+9000x30 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 5m, exp_samples: [] }
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: [] }
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: [] }

  - name: a rollout that takes ten minutes
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_model_info{model="m", instance="a", digest="1"}', values: 1+0x10 stale }
      - { series: 'octavo_model_info{model="m", instance="a", digest="2"}', values: _x11 1+0x19 }
      - { series: 'octavo_model_info{model="m", instance="b", digest="2"}', values: 1+0x30 }
      - { series: 'octavo_model_draining_versions{model="m"}', values: 1+0x10 0+0x19 }
      - { series: 'octavo_model_state{model="new", state="loading"}', values: 1+0x10 0+0x19 }
      - { series: 'octavo_model_state{model="new", state="ready"}', values: 0+0x10 1+0x19 }
      - { series: 'octavo_refusals_total{model="new", reason="MODEL_LOADING"}', values: 0+100x10 1000+0x19 }
      - { series: 'octavo_restart_needed{setting="threads"}', values: 1+0x10 stale }
      - { series: 'octavo_reload_failed{file="config"}', values: 0+0x3 1 0+0x25 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 5m, exp_samples: [] }
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: [] }
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: [] }

  - name: one name on other devices and in other releases
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_model_info{model="m", device="cpu", digest="1"}', values: 1+0x30 }
      - { series: 'octavo_model_info{model="m", device="cuda", digest="2"}', values: 1+0x30 }
      - { series: 'octavo_model_info{model="m", device="cpu", namespace="staging", digest="3"}', values: 1+0x30 }
      - { series: 'octavo_model_info{model="m", device="cpu", service="canary", digest="4"}', values: 1+0x30 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 5m, exp_samples: [] }
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: [] }
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: [] }

  - name: OctavoDown
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoDown"}', value: 1 }]

  - name: OctavoReplicaDown
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'up{job="octavo", instance="b"}', values: 0+0x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoReplicaDown"}', value: 1 }]

  - name: OctavoEngineStalled
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_requests_running{model="m"}', values: 3+0x30 }
      - { series: 'octavo_step_tokens_count{model="m"}', values: 0+900x10 9000+0x20 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoEngineStalled"}', value: 1 }]

  - name: OctavoInternalErrors
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_requests_total{model="m", status="OK"}', values: 0+1000x30 }
      - { series: 'octavo_requests_total{model="m", status="INTERNAL"}', values: 0+20x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoInternalErrors"}', value: 1 }]

  - name: OctavoOverloaded
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_requests_total{model="m", status="OK"}', values: 0+1000x30 }
      - { series: 'octavo_requests_total{model="m", status="UNAVAILABLE"}', values: 0+100x30 }
      - { series: 'octavo_refusals_total{model="m", reason="OVERLOADED"}', values: 0+50x30 }
      - { series: 'octavo_refusals_total{model="m", reason="QUEUE_FULL"}', values: 0+50x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoOverloaded"}', value: 1 }]

  - name: OctavoCannotServe
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_refusals_total{model="m", reason="WORKER_FAILED"}', values: 0+2x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoCannotServe"}', value: 1 }]

  - name: OctavoEngineRestarting
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_replica_restarts_total{model="m"}', values: 0+1x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoEngineRestarting"}', value: 1 }]

  - name: OctavoDeadlinesMissed
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_requests_total{model="m", status="OK"}', values: 0+1000x30 }
      - { series: 'octavo_requests_total{model="m", status="DEADLINE_EXCEEDED"}', values: 0+100x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoDeadlinesMissed"}', value: 1 }]

  - name: OctavoSlowQueue
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_queue_duration_seconds_bucket{model="m", le="5"}', values: 0+900x30 }
      - { series: 'octavo_queue_duration_seconds_bucket{model="m", le="10"}', values: 0+1000x30 }
      - { series: 'octavo_queue_duration_seconds_bucket{model="m", le="+Inf"}', values: 0+1000x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoSlowQueue"}', value: 1 }]

  - name: OctavoLongWait
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_expected_wait_seconds{model="m"}', values: 15+0x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoLongWait"}', value: 1 }]

  - name: OctavoCacheTooSmall
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_queue_duration_seconds_count{model="m"}', values: 0+1000x30 }
      - { series: 'octavo_preemptions_total{model="m"}', values: 0+100x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoCacheTooSmall"}', value: 1 }]

  - name: OctavoGpuFallback
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_gpu_fused_graphs{model="m"}', values: 0+0x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoGpuFallback"}', value: 1 }]

  - name: OctavoModelFailed
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_model_state{model="m", state="failed"}', values: 1+0x30 }
      - { series: 'octavo_model_state{model="m", state="loading"}', values: 0+0x30 }
      - { series: 'octavo_model_state{model="n", state="failed"}', values: 0+0x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoModelFailed"}', value: 1 }]

  - name: OctavoModelNotReady
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_model_state{model="m", state="loading"}', values: 1+0x15 0+0x14 }
      - { series: 'octavo_model_state{model="m", state="restarting"}', values: 0+0x15 1+0x14 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoModelNotReady"}', value: 1 }]

  - name: OctavoReloadFailed
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_reload_failed{file="config"}', values: 0+0x30 }
      - { series: 'octavo_reload_failed{file="keys"}', values: 1+0x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoReloadFailed"}', value: 1 }]

  - name: OctavoRestartNeeded
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_restart_needed{setting="threads"}', values: 1+0x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoRestartNeeded"}', value: 1 }]

  - name: OctavoVersionsDiffer
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_model_info{model="m", instance="a", digest="1"}', values: 1+0x30 }
      - { series: 'octavo_model_info{model="m", instance="b", digest="1"}', values: 1+0x30 }
      - { series: 'octavo_model_info{model="m", instance="c", digest="2"}', values: 1+0x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoVersionsDiffer"}', value: 1 }]

  - name: OctavoOldVersionStays
    interval: 1m
    input_series:
      - { series: 'up{job="octavo"}', values: 1+0x30 }
      - { series: 'octavo_model_draining_versions{model="m"}', values: 1+0x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="OctavoOldVersionStays"}', value: 1 }]
