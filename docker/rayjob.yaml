# A run on Kubernetes with KubeRay. Set the image and the bucket, then:
#   kubectl create secret generic odqs --from-env-file=secrets.env
#   kubectl apply -f docker/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: odqs
spec:
  # The cluster starts with no GPU, so a local role must name its own: that calls the autoscaler.
  # A new node has a large image to pull, hence the longer wait.
  # Set no entrypointNumCpus or the like. Without them, Ray keeps the driver on the head.
  entrypoint: >-
    odqs run api-teacher --out s3://my-bucket/runs/api-teacher
    --set student.resources.GPU=1 --set student.replicas=2
    --set cluster.wait_seconds=1800
  # A retry is a new cluster and the same command, which resumes from the bucket.
  backoffLimit: 3
  # A submitter in a pod of its own could land on a pre-emptible node.
  submissionMode: SidecarMode
  shutdownAfterJobFinishes: true
  # Time to read the logs. The autoscaler frees the workers meanwhile.
  ttlSecondsAfterFinished: 600

  rayClusterSpec:
    rayVersion: "2.61.0"
    # KubeRay makes the token, and gives it to every pod.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}

    headGroupSpec:
      rayStartParams: {num-cpus: "0", num-gpus: "0"}
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            karpenter.sh/do-not-disrupt: "true"
        spec:
          securityContext: &pod-security
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          # Never a pre-emptible node, by the labels of GKE, EKS, Karpenter and AKS.
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchExpressions:
                      - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
                      - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                      - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
                      - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
          containers:
            - name: ray-head
              # The workers' image, since Python and Ray must be the same on every node.
              image: &image registry.example.com/odqs:gpu
              # Only the driver needs the bucket's credentials and the API keys.
              envFrom:
                - secretRef: {name: odqs}
              securityContext: &container-security
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {memory: 16Gi}

    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: *pod-security
            # Only pre-emptible nodes. Remove this to take any node that has a GPU.
            affinity:
              nodeAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  nodeSelectorTerms:
                    - matchExpressions:
                        - {key: cloud.google.com/gke-spot, operator: In, values: ["true"]}
                    - matchExpressions:
                        - {key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}
                    - matchExpressions:
                        - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
                    - matchExpressions:
                        - {key: kubernetes.azure.com/scalesetpriority, operator: In, values: [spot]}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists}
              - {key: cloud.google.com/gke-spot, operator: Exists}
              - {key: kubernetes.azure.com/scalesetpriority, operator: Exists}
            containers:
              - name: ray-worker
                image: *image
                env:
                  - name: HF_TOKEN
                    valueFrom:
                      secretKeyRef: {name: odqs, key: HF_TOKEN, optional: true}
                securityContext: *container-security
                # A replica lives on one node: a role that takes 4 GPUs needs workers with 4.
                resources:
                  requests: {cpu: "6", memory: 40Gi, nvidia.com/gpu: 1}
                  limits: {cpu: "6", memory: 40Gi, nvidia.com/gpu: 1}
