apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 4
  selector: {matchLabels: {app: web}}
  template: {{- include "pod" (dict "app" "web" "tag" .Values.tag) | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  serviceName: db
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
  selector: {matchLabels: {app: db}}
  template: {{- include "pod" (dict "app" "db" "tag" .Values.tag) | nindent 4 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template: {{- include "pod" (dict "app" "agent" "tag" .Values.tag) | nindent 4 }}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: plain}
spec:
  selector: {matchLabels: {app: plain}}
  template: {{- include "pod" (dict "app" "plain" "tag" "1") | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: work}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 1
  template: {{- include "pod" (dict "app" "work" "tag" "1" "restart" "Never") | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
spec:
  ttlSecondsAfterFinished: 86400
  template: {{- include "pod" (dict "app" "migrate" "tag" "exit-0" "restart" "Never") | nindent 4 }}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: cron}
spec:
  schedule: "@every 240h"
  jobTemplate:
    spec:
      template: {{- include "pod" (dict "app" "cron" "tag" "exit-0" "restart" "Never") | nindent 8 }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 9
  metrics:
    - type: External
      external: {metric: {name: queue}, target: {type: Value, value: "10"}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  maxUnavailable: 25%
  selector: {matchLabels: {app: web}}
