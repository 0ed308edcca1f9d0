# This is valid against KServe's schema, but has not been applied to a cluster.
# Set the image, and the model's storageUri.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: sampan
spec:
  supportedModelFormats:
    - name: paddle
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: sampan
      args: [serve, "{{.Name}}=/mnt/models", --host, 0.0.0.0, --port, "8080"]
      env:
        # kubectl create secret generic sampan --from-literal=api-key=...
        - name: SAMPAN_API_KEY
          valueFrom:
            secretKeyRef: {name: sampan, key: api-key}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 4Gi}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: tagger
spec:
  predictor:
    model:
      modelFormat: {name: paddle}
      runtime: sampan
      protocolVersion: v2
      storageUri: pvc://models/tagger
