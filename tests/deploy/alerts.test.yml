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
