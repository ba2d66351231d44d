# Two workers behind one service. Set the image and the brokers, and then:
#
#   kubectl create secret generic rowferry --from-literal=admin-users=admin:a-password
#   kubectl apply -f docker/kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: rowferry
spec:
  selector:
    app.kubernetes.io/name: rowferry
  ports:
    - name: api
      port: 8083
      targetPort: api
---
# It stores nothing, but a pod that keeps its name resumes its tasks without waiting for its old self to time out.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rowferry
spec:
  serviceName: rowferry
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: rowferry
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rowferry
    spec:
      automountServiceAccountToken: false
      # A service named connect would otherwise set CONNECT_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: rowferry:0.1.0
          args: [run, --log-format, json]
          env:
            - name: CONNECT_BOOTSTRAP_SERVERS
              value: kafka:9092
            - name: CONNECT_LISTENERS
              value: http://0.0.0.0:8083
            - name: CONNECT_LISTENERS_ADMIN_USERS
              valueFrom:
                secretKeyRef:
                  name: rowferry
                  key: admin-users
          ports:
            - name: api
              containerPort: 8083
          readinessProbe:
            httpGet:
              path: /health
              port: api
          # Not /health, which also fails while Kafka is down, when a restart would not help.
          livenessProbe:
            httpGet:
              path: /console
              port: api
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
