groups:
  - name: octavo
    rules:
      - alert: OctavoDown
        expr: absent(up{job="octavo"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No server is serving.
          action: >-
            Read the last lines of a server's log, which name the cause. A first start is down
            while it downloads and exports its models.

      - alert: OctavoReplicaDown
        expr: up{job="octavo"} == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not serving."
          action: Read its log. If it was killed for memory, compare its memory budget with the limit.

      - alert: OctavoEngineStalled
        expr: >-
          octavo_requests_running > 0
          and increase(octavo_step_tokens_count[3m]) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} has work and makes no steps."
          action: Restart it, as a liveness probe on /health would. On a GPU, check nvidia-smi and dmesg.

      - alert: OctavoInternalErrors
        expr: >-
          sum by (model) (rate(octavo_requests_total{status="INTERNAL"}[5m]))
          / sum by (model) (rate(octavo_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of the calls to {{ $labels.model }} fail in the server."
          action: The log has each cause. If an fp16 model overflows, export it as bf16.

      - alert: OctavoOverloaded
        expr: >-
          sum by (model) (rate(octavo_refusals_total{reason=~"OVERLOADED|QUEUE_FULL"}[5m]))
          / sum by (model) (rate(octavo_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of the calls to {{ $labels.model }} are refused for lack of room."
          action: Add replicas. A larger --max-queue or --max-wait only turns refusals into waiting.

      - alert: OctavoCannotServe
        expr: rate(octavo_refusals_total{reason=~"ENGINE_DOWN|WORKER_FAILED"}[5m]) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} keeps refusing calls: {{ $labels.reason }}."
          action: >-
            More replicas will not help. Its log has the cause. If its worker processes are killed
            for memory, raise the limit.

      - alert: OctavoEngineRestarting
        expr: increase(octavo_replica_restarts_total[15m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "The replicas of {{ $labels.model }} on {{ $labels.instance }} keep ending."
          action: Its log says how each ended. Signal 9 with no stall before it means too little memory.

      - alert: OctavoDeadlinesMissed
        expr: >-
          sum by (model) (rate(octavo_requests_total{status="DEADLINE_EXCEEDED"}[5m]))
          / sum by (model) (rate(octavo_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of the calls to {{ $labels.model }} pass their deadline."
          action: >-
            Their work is wasted. A busy server refuses what it expects to be late, so check that
            the deadlines allow for a call on an idle one, and that nothing else takes its cores.

      - alert: OctavoSlowQueue
        expr: >-
          histogram_quantile(0.99,
          sum by (model, le) (rate(octavo_queue_duration_seconds_bucket[5m]))) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Requests wait over 5 s for {{ $labels.model }} to start on them, at p99."
          action: Add replicas. If only some are busy, set --max-connection-age so that clients spread.

      - alert: OctavoLongWait
        expr: avg_over_time(octavo_expected_wait_seconds[5m]) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A new call to {{ $labels.model }} on {{ $labels.instance }} would wait over 10 s."
          action: >-
            Add replicas. Have callers send deadlines, or set --max-wait, so that they are refused
            at once and try another.

      - alert: OctavoCacheTooSmall
        expr: >-
          rate(octavo_preemptions_total[5m])
          > 0.05 * rate(octavo_queue_duration_seconds_count[5m])
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} pre-empts over 5% of its requests."
          action: Each one's work is done twice. Raise the memory limit or --kv-cache-size.

      - alert: OctavoGpuFallback
        expr: octavo_gpu_fused_graphs == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} runs on the slower standard graphs."
          action: Its start-up log says why. Run `octavo doctor` there, and check the driver.

      - alert: OctavoModelFailed
        expr: octavo_model_state{state="failed"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.model }} has failed on {{ $labels.instance }}."
          action: >-
            The server's log has the cause. A model of the config file is tried again by itself,
            and at once on SIGHUP. Correct its entry, or name its last good version.

      - alert: OctavoModelNotReady
        expr: sum without (state) (octavo_model_state{state=~"loading|restarting"}) == 1
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} has been starting on {{ $labels.instance }} for 20 minutes."
          action: Read the server's log. If a download or an export takes that long, name a bundle.

      - alert: OctavoReloadFailed
        expr: octavo_reload_failed == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot apply its {{ $labels.file }} file."
          action: >-
            It goes on with what it had, old keys too, but a server that starts now may fail. Its
            log has the cause. Correct the file, or roll it back.

      - alert: OctavoRestartNeeded
        expr: octavo_restart_needed == 1
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not have the config file's {{ $labels.setting }}."
          action: Restart the servers in turn, or put the value back. If a rollout is stuck, see why.

      # A bundle is for one kind of device, and two releases of the chart may use the same name.
      - alert: OctavoVersionsDiffer
        expr: >-
          count by (namespace, service, model, device)
          (count by (namespace, service, model, device, digest) (octavo_model_info)) > 1
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "Servers have {{ $value }} versions of {{ $labels.model }}, so its answers vary."
          action: >-
            octavo_model_info gives each one's digest. Look for a failed reload or a stuck rollout.
            If a Hub branch has moved between their starts, pin `revision` to a commit.

      - alert: OctavoOldVersionStays
        expr: octavo_model_draining_versions > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "An old version of {{ $labels.model }} still has calls on {{ $labels.instance }}."
          action: >-
            It holds memory that the next reload may need. Have callers send deadlines. A restart
            ends its calls.
