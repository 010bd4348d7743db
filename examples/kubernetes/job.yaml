# What a job adds, so that the DaemonSet counts its posts and polls too: one variable and two mounts.
# Its objects and failures are counted without them. The image needs glibc 2.28 or later.
# This has not run on a cluster.
apiVersion: batch/v1
kind: Job
metadata:
  name: rdma-job
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: app
          image: your-rdma-app:1.0
          env:
            - {name: LD_PRELOAD, value: /opt/verbstat/libverbstat.so}
          volumeMounts:
            - {name: verbstat-sockets, mountPath: /run/verbstat, readOnly: true}
            - {name: verbstat-library, mountPath: /opt/verbstat, readOnly: true}
      volumes:
        # Without the DaemonSet these are empty: the dynamic loader warns, and the job runs unobserved.
        - name: verbstat-sockets
          hostPath: {path: /run/verbstat, type: DirectoryOrCreate}
        - name: verbstat-library
          hostPath: {path: /var/lib/verbstat, type: DirectoryOrCreate}
