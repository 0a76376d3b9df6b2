# One broker with a volume of its own. docs/installing.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata:
  name: trivium
data:
  trivium.yaml: |
    name: ${POD_NAME:trivium}
    data-directory: /data
    acceptors:
      - url: tcp://0.0.0.0:61616
    admin:
      listen: 0.0.0.0:8161
      allowed-hosts: [trivium]
    logins:
      users-file: /etc/trivium/users/users.json
    logging:
      format: json
---
apiVersion: v1
kind: Service
metadata:
  name: trivium
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: trivium
  ports:
    - name: messaging
      port: 61616
    - name: admin
      port: 8161
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: trivium
spec:
  serviceName: trivium
  # More replicas are separate brokers until the configuration makes them a cluster.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: trivium
  template:
    metadata:
      labels:
        app.kubernetes.io/name: trivium
    spec:
      # The variables of a service named trivium would look like the command's own.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 130
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: trivium
          image: trivium
          imagePullPolicy: IfNotPresent
          args: [run, --config, /etc/trivium/config/trivium.yaml]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: messaging
              containerPort: 61616
            - name: admin
              containerPort: 8161
          # /healthz passes during recovery, so a long one needs no startup probe.
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
            # global-max-size is a quarter of this unless it is set.
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: config
              mountPath: /etc/trivium/config
            - name: users
              mountPath: /etc/trivium/users
      volumes:
        - name: config
          configMap:
            name: trivium
        - name: users
          secret:
            secretName: trivium-users
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
