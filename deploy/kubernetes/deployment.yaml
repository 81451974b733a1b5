apiVersion: apps/v1
kind: Deployment
metadata:
  name: rejoinder
spec:
  # The autoscaler sets the number of replicas.
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    spec:
      automountServiceAccountToken: false
      # Or the Service would set REJOINDER_* variables of its own.
      enableServiceLinks: false
      # Longer than the preStop pause, twice the drain time and 8 s for the last writes and replies.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: rejoinder
      containers:
        - name: rejoinder
          image: rejoinder
          ports:
            - name: http
              containerPort: 8000
          env:
            - name: REJOINDER_DRAIN_SECONDS
              value: "10"
          envFrom:
            # REJOINDER_STORE, REJOINDER_API_KEYS and any OPENAI_* variables.
            - secretRef:
                name: rejoinder
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 30
          # Not /readyz: a restart does not mend a store that is down.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Lets gateways stop sending before the drain begins.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: {}
