# UNTRIED: no Kubernetes cluster was at hand. For KubeRay 1.6 or later.
#
# One night's run. Fill in REGISTRY and BUCKET, keep the AWS_* variables in a Secret, and apply it with the date:
#
#   kubectl create secret generic distgnn-s3 --from-env-file=s3.env
#   DAY=$(date -u +%F) envsubst '$DAY' < deploy/rayjob.yaml | kubectl apply -f -
#
# The date is fixed here, not in the job, so a retry after midnight still finds its checkpoints.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distgnn-${DAY}
spec:
  entrypoint: >-
    distgnn train config=products_sage data.path=s3://BUCKET/stores/${DAY} run.dir=s3://BUCKET/runs/${DAY}
    train.device=cuda cluster.min_hosts=2
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "60"
  backoffLimit: 3  # after any failure; each retry gets a new Ray cluster
  activeDeadlineSeconds: 43200
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # keeps partitions and trainers off the head
      template:
        spec:
          containers:
            - name: ray-head
              image: REGISTRY/distgnn:0.1.0  # from deploy/Dockerfile
              envFrom:
                - secretRef: {name: distgnn-s3}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: shared-mem, mountPath: /dev/shm}
          volumes:
            - name: shared-mem
              emptyDir: {medium: Memory, sizeLimit: 4Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: REGISTRY/distgnn:0.1.0
                envFrom:
                  - secretRef: {name: distgnn-s3}
                resources:
                  requests: {cpu: "14", memory: 48Gi, ephemeral-storage: 100Gi}
                  limits: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}
                volumeMounts:
                  - {name: shared-mem, mountPath: /dev/shm}
            volumes:
              # Batches, and NCCL's buffers, lie here. It counts towards the container's memory.
              - name: shared-mem
                emptyDir: {medium: Memory, sizeLimit: 24Gi}
