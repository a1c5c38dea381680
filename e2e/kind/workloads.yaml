# Each pod but those of the CronJob serves a file over HTTP. What can move prefers the worker, and leaves a lost node soon.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: ReplicationController
    metadata: { name: old }
    spec:
      replicas: 2
      template:
        metadata: { labels: { app: old } }
        spec: &movable
          containers:
            - &server
              name: app
              image: busybox:1.37
              command:
                - sh
                - -c
                - trap exit TERM; mkdir -p /www; [ -e /www/index.html ] || echo "$TEXT" >/www/index.html; httpd -f -h /www & wait
              env: [{ name: TEXT, value: first }]
              readinessProbe: { httpGet: { port: 80 }, periodSeconds: 1 }
          affinity:
            nodeAffinity:
              preferredDuringSchedulingIgnoredDuringExecution:
                - weight: 100
                  preference:
                    matchExpressions: [{ key: node-role.kubernetes.io/control-plane, operator: DoesNotExist }]
          tolerations:
            - { key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5 }
  - apiVersion: apps/v1
    kind: Deployment
    metadata: { name: web }
    spec:
      replicas: 3
      selector: { matchLabels: { app: web } }
      template:
        metadata: { labels: { app: web } }
        spec: *movable
  - apiVersion: v1
    kind: Service
    metadata: { name: web }
    spec: { selector: { app: web }, ports: [{ port: 80 }] }
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: { name: web }
    spec: { selector: { matchLabels: { app: web } }, maxUnavailable: 1 }
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: { name: agent }
    spec:
      selector: { matchLabels: { app: agent } }
      template:
        metadata: { labels: { app: agent } }
        spec: { containers: [*server] }
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: { name: local }
    provisioner: kubernetes.io/no-provisioner
    volumeBindingMode: WaitForFirstConsumer
  - apiVersion: v1
    kind: PersistentVolume
    metadata: { name: local }
    spec:
      storageClassName: local
      capacity: { storage: 1Gi }
      accessModes: [ReadWriteOnce]
      local: { path: /var/local }
      nodeAffinity:
        required:
          nodeSelectorTerms: [{ matchExpressions: [{ key: node-role.kubernetes.io/control-plane, operator: Exists }] }]
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: { name: db }
    spec:
      selector: { matchLabels: { app: db } }
      template:
        metadata: { labels: { app: db } }
        spec: { containers: [{ <<: *server, volumeMounts: [{ name: data, mountPath: /www }] }] }
      volumeClaimTemplates:
        - metadata: { name: data }
          spec: { storageClassName: local, accessModes: [ReadWriteOnce], resources: { requests: { storage: 1Gi } } }
  - apiVersion: batch/v1
    kind: CronJob
    metadata: { name: tick }
    spec:
      schedule: "* * * * *"
      timeZone: Europe/Berlin
      jobTemplate:
        spec:
          template:
            spec:
              restartPolicy: Never
              containers: [{ name: app, image: "busybox:1.37", command: [echo, tick] }]
