# One run on the Dask Kubernetes operator, over mutual TLS. See docs/deployment/kubernetes.md.
# Set the image and the job's arguments. The name recurs in the address and in the selector.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: scalable-pot
spec:
  job:
    spec:
      # A restarted command resumes from its checkpoint, on the same cluster.
      restartPolicy: OnFailure
      activeDeadlineSeconds: 86400
      automountServiceAccountToken: false
      securityContext: &user
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes
        - {name: tls, secret: {secretName: scalable-pot-tls, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
      containers:
        - &container
          name: label
          image: scalable-pot:latest
          args:
            - scalable-pot
            - label
            - s3://my-bucket/unlabeled/
            - s3://my-bucket/positives.parquet
            - --prior=0.3
            - --out=s3://my-bucket/run.zarr
            - --export=s3://my-bucket/labels/
            - --wait=900
          env:
            - &tls-settings {name: DASK_CONFIG, value: /run/tls/dask.yaml}
            # Left to itself, the operator would give an address without TLS.
            - &address {name: DASK_SCHEDULER_ADDRESS, value: "tls://scalable-pot-scheduler:8786"}
          envFrom:
            - secretRef: {name: scalable-pot-s3, optional: true}
          volumeMounts:
            - {name: tls, mountPath: /run/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
  cluster:
    spec:
      worker:
        replicas: 8
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - <<: *container
              name: worker
              args:
                - dask
                - worker
                - --name=$(DASK_WORKER_NAME)
                - --nthreads=1
                # The container's limit. Left to itself, Dask would divide it by the node's cores.
                - --memory-limit=4GiB
                # Dask serves plain HTTP even without a dashboard, so that stays on loopback.
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - <<: *container
              name: scheduler
              args: [dask, scheduler, --protocol=tls, --no-dashboard, "--dashboard-address=:8787"]
              env:
                - *tls-settings
                - *address
                # The operator scales down only once it has reached this plain HTTP port.
                # Anyone in the cluster can reach it too, so it serves nothing but /health.
                - {name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: "['distributed.http.health']"}
              envFrom: []
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: scalable-pot
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786}
            - {name: http-dashboard, port: 8787}
