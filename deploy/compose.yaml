# A scheduler and workers over mutual TLS. No port is published. See docs/deployment/docker.md.
name: scalable-pot

x-role: &role
  image: scalable-pot
  pull_policy: never
  user: ${RUN_AS:-1000:1000}
  init: true
  read_only: true
  cap_drop: [ALL]
  environment:
    DASK_CONFIG: /run/tls/dask.yaml
    DASK_SCHEDULER_ADDRESS: tls://scheduler:8786
  volumes:
    - ${DATA:-./data}:/data
    - ./tls:/run/tls:ro
    - /tmp

services:
  scheduler:
    <<: *role
    # Dask serves plain HTTP even without a dashboard, so that stays on loopback.
    command: dask scheduler --protocol tls --no-dashboard --dashboard-address 127.0.0.1:0

  worker:
    <<: *role
    # Without a limit of its own, Dask would divide the container's by the host's cores.
    command: >-
      dask worker --nthreads 1 --memory-limit ${WORKER_MEMORY:-4g}
      --no-dashboard --dashboard-address 127.0.0.1:0
    depends_on: [scheduler]
    restart: on-failure
    scale: ${WORKERS:-2}
    mem_limit: ${WORKER_MEMORY:-4g}

  label:
    <<: *role
    entrypoint: sh /source/deploy/with-kernels scalable-pot label
    command: --help
    depends_on: [worker]
    profiles: [job]
